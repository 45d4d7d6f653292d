"""From the command line's words to cohorts, encoders and learners."""

import runpy
import sys
from pathlib import Path
from typing import Any

import metamed as mm
from metamed.cli.options import split_commas
from metamed.encoders.choice import EncoderLike
from metamed.encoders.pictures.pretrained import DEFAULT_MODEL
from metamed.encoders.pictures.self_supervised import SelfSupervised
from tasksets.common.errors import InputError, unknown


def tell(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def read(source: str, reading: dict[str, Any]) -> mm.Cohort:
    cohort = mm.Cohort.read(source, **reading)
    tell(*cohort.reading.notes)
    return cohort


def split(
    cohort: mm.Cohort, source: str, novel: list[str] | None, held_out: float | None
) -> tuple[mm.Cohort, mm.Cohort] | None:
    """`(common, rare)` by the named classes, by a share of the patients, or by a catalog set's standard split."""
    if held_out is not None:
        if novel:
            raise InputError("--held-out and --novel are different ways to split. Give one.")
        return cohort.split(share=held_out)  # Whatever the seed, so that every command holds out the same patients.
    names = split_commas(novel, cohort.classes)
    if not names and source in mm.CATALOG and not Path(source).exists():
        names = list(mm.CATALOG[source].novel_in(cohort))
    return cohort.split(classes=names) if names else None


def run_plugins(files: list[Path] | None) -> None:
    for file in files or []:
        if not file.is_file():
            raise InputError(f"There is no plugin file {file}. Check the path.")
        runpy.run_path(str(file), run_name=file.stem)


def encoder_options(
    name: str | None, weights: Path | None, trainable: bool | str, window: str | None, **more: Any
) -> dict[str, Any]:
    """The `encoder` and `window` keywords of a verb, with any `more` settings of the encoder that it takes."""
    encoder: EncoderLike = name
    if name and name not in mm.ENCODERS and (name.endswith(".safetensors") or Path(name).is_file()):
        if weights or window:
            raise InputError(f"{name} has its weights and its window already. Leave out --weights and --window.")
        if not isinstance(found := mm.load(name, device="cpu"), SelfSupervised):
            raise InputError(f"{name} is not an encoder. Name the file that pretrain wrote, or give this as --learner.")
        encoder = found.unfrozen() if trainable else found
    elif weights or trainable:
        model = DEFAULT_MODEL if name in (None, "pretrained") else name
        encoder = mm.Pretrained(model, weights=weights or True, trainable=trainable or "pooling", window=window, **more)
        window, more = None, {}
    return {"encoder": encoder, "window": window, **more}


def model(word: str, device: str | None) -> Any:
    """A learner's name as it is, or what a file holds."""
    if word in mm.LEARNERS:
        return word
    if not Path(word).exists() and not Path(word).suffix:
        raise unknown("learner or file", word, mm.LEARNERS)
    if isinstance(found := mm.load(word, device=device), SelfSupervised):
        raise InputError(f"{word} is an encoder. Give it as --encoder.")
    return found


def learner(word: str, device: str | None) -> mm.Learner | str:
    if isinstance(found := model(word, device), mm.Predictor):
        raise InputError(f"{word} is a predictor, and a learner is needed here. Name the file that train wrote.")
    return found


def predictor(file: Path, device: str | None) -> mm.Predictor:
    if not isinstance(found := mm.load(file, device=device), mm.Predictor):
        raise InputError(f"{file} is a learner, which has no task yet. Make a predictor from it with metamed adapt.")
    return found
