"""Omniglot, the usual few-shot benchmark outside medicine. The checksums are those that torchvision uses."""

import re
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd

from tasksets.catalog.entry import Entry, fetch
from tasksets.cohort import Cohort
from tasksets.common.options import EACH_ROW, Options
from tasksets.inputs.arrays import Arrays
from tasksets.inputs.base import Draft
from tasksets.sheets.columns import Roles

URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/{file}"
MD5 = {
    "images_background.zip": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation.zip": "6b91aef0f799c5bb55b94e3f2daec811",
}
_DRAWING = re.compile(r"images_\w+/([^/]+)/(character\d+)/\d+_(\d+)\.png")

# The split of Vinyals et al. (2016), as Snell et al. (2017) list it: each alphabet with its number of characters.
_ALPHABETS = {
    "train": {
        "Alphabet_of_the_Magi": 20,
        "Angelic": 20,
        "Anglo-Saxon_Futhorc": 29,
        "Arcadian": 26,
        "Asomtavruli_(Georgian)": 40,
        "Atemayar_Qelisayer": 26,
        "Atlantean": 26,
        "Aurek-Besh": 26,
        "Avesta": 26,
        "Balinese": 24,
        "Blackfoot_(Canadian_Aboriginal_Syllabics)": 14,
        "Braille": 26,
        "Burmese_(Myanmar)": 34,
        "Cyrillic": 33,
        "Futurama": 26,
        "Ge_ez": 26,
        "Glagolitic": 45,
        "Grantha": 43,
        "Greek": 24,
        "Gujarati": 48,
        "Gurmukhi": 45,
        "Inuktitut_(Canadian_Aboriginal_Syllabics)": 16,
        "Japanese_(hiragana)": 52,
        "Japanese_(katakana)": 47,
        "Korean": 40,
        "Latin": 26,
        "Malay_(Jawi_-_Arabic)": 40,
        "N_Ko": 33,
        "Ojibwe_(Canadian_Aboriginal_Syllabics)": 14,
        "Sanskrit": 42,
        "Syriac_(Estrangelo)": 23,
        "Tagalog": 17,
        "Tifinagh": 55,
    },
    "val": {"Armenian": 41, "Bengali": 46, "Early_Aramaic": 22, "Hebrew": 22, "Mkhedruli_(Georgian)": 41},
    "test": {
        "Kannada": 41,
        "Keble": 26,
        "Malayalam": 47,
        "Manipuri": 40,
        "Mongolian": 30,
        "Old_Church_Slavonic_(Cyrillic)": 45,
        "Oriya": 46,
        "Sylheti": 28,
        "Syriac_(Serto)": 23,
        "Tengwar": 25,
        "Tibetan": 42,
        "ULOG": 26,
    },
}
# That split cuts one alphabet in two.
_ALSO_TESTED = tuple(f"Gurmukhi/character{number}" for number in range(42, 46))


def _splits() -> dict[str, tuple[str, ...]]:
    splits = {}
    for part, alphabets in _ALPHABETS.items():
        names = (f"{name}/character{number + 1:02}" for name, count in alphabets.items() for number in range(count))
        splits[part] = tuple(name for name in names if name not in _ALSO_TESTED)
    return splits | {"test": _ALSO_TESTED + splits["test"]}


def _read(options: Options) -> Cohort:
    """At 28 pixels with the ink high, as the papers have it."""
    from PIL import Image

    drawings = {}
    for name, md5 in MD5.items():
        with zipfile.ZipFile(fetch(URL, name, md5, options)) as archive:
            for match in filter(None, map(_DRAWING.fullmatch, archive.namelist())):
                with archive.open(match[0]) as file, Image.open(file) as picture:
                    small = picture.convert("L").resize((28, 28), Image.Resampling.LANCZOS)
                drawings[match.groups()] = 255 - np.asarray(small)
    order = sorted(drawings)
    table = pd.DataFrame(order, columns=["alphabet", "character", "drawer"], dtype="str")
    source = Arrays(np.stack([drawings[key] for key in order]))
    draft = Draft(source, table, '"omniglot"', Roles(table, '"omniglot"', options).taken)
    draft.found["label"] = table["alphabet"] + "/" + table["character"]
    return Cohort.from_draft(draft, replace(options, patient=options.patient or EACH_ROW))


ENTRY = Entry(
    "omniglot",
    "handwritten characters; 1,623 classes, 28 pixels",
    "MIT",
    "Lake, Salakhutdinov and Tenenbaum, Human-level concept learning through probabilistic program induction, "
    "Science 350:1332 (2015).",
    _read,
    _splits(),
)
