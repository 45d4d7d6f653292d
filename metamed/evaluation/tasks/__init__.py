"""How learners are tested: a file for each type of label, and one for new sites."""

from metamed.evaluation.request import Request
from metamed.evaluation.tasks.base import Task
from metamed.evaluation.tasks.classes import AddedClasses, NewClasses
from metamed.evaluation.tasks.findings import FindingsTask
from metamed.evaluation.tasks.masks import SegmentationTask
from metamed.evaluation.tasks.number import NumberTask
from metamed.evaluation.tasks.sites import NewSites
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed

TASKS: dict[str, type[Task]] = {
    "class": NewClasses,
    "number": NumberTask,
    "multilabel": FindingsTask,
    "mask": SegmentationTask,
}
_OPTIONAL = {name for task in TASKS.values() for name in task.options}


def task_for(cohort: Cohort, request: Request) -> Task:
    """The test that the labels and the request call for. An option that it would ignore is refused."""
    task = TASKS[cohort.label_type]
    if idle := [f"{name}=" for name in sorted(_OPTIONAL - set(task.options)) if getattr(request, name)]:
        raise InputError(f'{listed(idle)} is for classes, and these labels are "{cohort.label_type}". Leave it out.')
    if request.new_site and request.keep_known:
        raise InputError("new_site and keep_known are different tests. Ask for one at a time.")
    if request.new_site or request.keep_known:
        return (NewSites if request.new_site else AddedClasses)(cohort, request.redrawn())
    return task(cohort, request)
