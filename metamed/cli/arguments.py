"""From the command line's words to cohorts, encoders and models. Importing it does not import torch."""

from pathlib import Path
from typing import Any

import metamed as mm
from metamed.cli.app import tell
from metamed.cli.options import Reading, split_commas
from tasksets.common.errors import InputError, unknown


def noted(cohort: "mm.Cohort") -> "mm.Cohort":
    """The cohort, after telling the user how it was read."""
    tell(*cohort.reading.notes)
    return cohort


def read(source: str, reading: Reading) -> "mm.Cohort":
    return noted(mm.Cohort.read(source, **reading))


def split(
    cohort: "mm.Cohort", source: str, novel: list[str] | None = None, held_out: float | None = None
) -> "tuple[mm.Cohort, mm.Cohort] | None":
    """`(common, rare)` by the named classes, by a share of the patients, or by a catalog set's standard split."""
    if held_out is not None:
        if novel:
            raise InputError("--held-out and --novel are different ways to split. Give one.")
        return cohort.split(share=held_out)  # Whatever the seed, so that every command holds out the same patients.
    names = split_commas(novel, cohort.classes)
    if not names and source in mm.CATALOG and not Path(source).exists():
        names = list(mm.CATALOG[source].novel_in(cohort))
    return cohort.split(classes=names) if names else None


def encoder_options(
    name: str | None, weights: Path | None, window: str | None, trainable: bool = False, **more: Any
) -> dict[str, Any]:
    """The `encoder` and `window` keywords of a verb, with any `more` settings of the encoder that it takes."""
    from metamed.backbones.origins import DEFAULT_MODEL
    from metamed.encoders.pictures.self_supervised import SelfSupervised

    if name and name not in mm.ENCODERS and (name.endswith(".safetensors") or Path(name).is_file()):
        if weights or window:
            raise InputError(f"{name} has its weights and its window already. Leave out --weights and --window.")
        if not isinstance(found := mm.load(name, device="cpu"), SelfSupervised):
            raise InputError(f"{name} is not an encoder. Name the file that pretrain wrote, or give this as --learner.")
        return {"encoder": found.unfrozen() if trainable else found, **more}
    if weights or trainable:
        model = DEFAULT_MODEL if name in (None, "pretrained") else name
        built = mm.Pretrained(model, weights=weights or True, trainable=trainable or "pooling", window=window, **more)
        return {"encoder": built}
    return {"encoder": name, "window": window, **more}


def load_model(word: str | None, device: str | None) -> Any:
    """The learner or predictor that a file holds. A learner's name, or None, is returned as it is."""
    if not word or word in mm.LEARNERS:
        return word
    if not Path(word).exists() and not Path(word).suffix:
        raise unknown("learner or file", word, mm.LEARNERS)
    if isinstance(found := mm.load(word, device=device), mm.Encoder):
        raise InputError(f"{word} is an encoder. Give it as --encoder.")
    return found


def load_learner(word: str | None, device: str | None) -> "mm.Learner | str | None":
    if isinstance(found := load_model(word, device), mm.Predictor):
        raise InputError(f"{word} is a predictor, and a learner is needed here. Name the file that train wrote.")
    return found


def load_predictor(file: Path, device: str | None) -> "mm.Predictor":
    if not isinstance(found := mm.load(file, device=device), mm.Predictor):
        raise InputError(f"{file} is a learner, which has no task yet. Make a predictor from it with metamed adapt.")
    return found
