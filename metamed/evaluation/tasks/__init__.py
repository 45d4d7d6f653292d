"""How learners are tested: a file for each type of label, and one for new sites."""

from metamed.evaluation.request import Request
from metamed.evaluation.tasks.base import Task
from metamed.evaluation.tasks.classes import AddedClasses, NewClasses
from metamed.evaluation.tasks.findings import FindingsTask
from metamed.evaluation.tasks.masks import SegmentationTask
from metamed.evaluation.tasks.number import NumberTask
from metamed.evaluation.tasks.sites import NewSites
from tasksets.cohort import Cohort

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
    request.refuse(sorted(_OPTIONAL - set(task.options)), f'These labels are of the type "{cohort.label_type}"')
    if request.new_site:
        request.refuse(["keep_known"], "new_site= keeps the known classes and adds none")
        return NewSites(cohort, request.redrawn())
    if request.keep_known and not request.folds:
        request.refuse(["ways"], "With keep_known= every episode has all the classes")
        return AddedClasses(cohort, request.redrawn())
    return task(cohort, request)
