"""The notebooks run, on synthetic data and a tiny network, and their stored outputs are fit to show.

To renew those outputs, run a notebook from top to bottom in Jupyter, and keep its note on the data true.
"""

import ast
import json
import re
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import safetensors.torch
import timm

from metamed.backbones import origins
from metamed.backbones.libraries import timm_models
from metamed.core.randomness import seeded
from metamed.targets import Target
from tasksets.catalog import medmnist

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "docs" / "tutorials").glob("*.ipynb"))
SHORT = {"STEPS": 2, "EPISODES": 3, "PATIENTS": 100}  # These replace the values of the cell tagged "parameters".


def code_cells(notebook):
    return [cell for cell in json.loads(notebook.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]


def run(name):
    """Run a notebook's cells, and return its variables. A cell's last value is rendered, as Jupyter would."""
    (notebook,) = (each for each in NOTEBOOKS if each.stem == name)
    names = {"__name__": "__main__"}
    for number, cell in enumerate(code_cells(notebook), 1):
        tree, place = ast.parse("".join(cell["source"])), f"{notebook.name}, cell {number}"
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, place, "exec"), names)
        if last:
            value = eval(compile(ast.Expression(last), place, "eval"), names)
            assert getattr(value, "_repr_html_", value.__repr__)()
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= SHORT
    return names


def tiny(design, size, weights):
    with seeded(0):
        return timm.models.VisionTransformer(size, size // 4, num_classes=0, embed_dim=8, depth=12, num_heads=1)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path, offline, registries):
    """BloodMNIST becomes 14 noisy pictures of a colour for each class, and the pretrained network a tiny one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BLOOD_CELLS", raising=False)
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "cache"))
    rng, labels = np.random.default_rng(0), np.arange(8 * 14) % 8
    colours = 150 * np.array(list(np.ndindex(2, 2, 2)))[labels, None, None]
    np.savez(
        "blood.npz", images=(colours + rng.integers(100, size=(len(labels), 28, 28, 3))).astype("uint8"), labels=labels
    )
    monkeypatch.setattr(medmnist, "fetch", lambda *_: tmp_path / "blood.npz")
    safetensors.torch.save_file({}, weights := tmp_path / "tiny.safetensors")
    monkeypatch.setattr(timm_models, "create", tiny)
    monkeypatch.setattr(origins, "_shared", cache(origins._shared.__wrapped__))
    monkeypatch.setattr(origins, "published_file", lambda *_: weights)
    monkeypatch.setattr(Target, "validation_episodes", 2)
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    yield
    plt.close("all")


def test_rare_disease():
    names = run("rare-disease")
    assert names["updated"].shots == {"basophil": 10, "erythroblast": 10, "immature granulocytes": 10}
    assert [each.label for each in names["explanations"]] == names["new"].table.label.tolist()


def test_new_site():
    names = run("new-site")
    assert [names["monitor"].drift(batch).shifted for batch in names["batches"].values()] == [False, True]
    accuracy = names["report"].to_frame().query("metric == 'balanced accuracy' and of == ''").set_index("learner").value
    assert accuracy["adapted"] > accuracy["as it came"]
    assert "Flagging infections" in Path("report.html").read_text("utf-8")


def test_new_method():
    pytest.importorskip("pytorch_lightning")
    names = run("new-method")
    assert all(each.log_shrinkage != 2 for each in names["trained"].values())
    assert "scaled prototypes (ours)" in Path("suite/table.tex").read_text("utf-8")


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.stem)
def test_stored_outputs_are_of_one_whole_run_and_name_no_path(notebook):
    cells = code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert outputs and all(output["output_type"] != "error" for output in outputs)
    assert not re.search(r"[\s\"'(](/(home|Users|tmp|var|work|root|usr|opt)/|[A-Z]:\\\\)", json.dumps(outputs))
    assert not re.search(r"(src|href)=\\\"https?:", json.dumps(outputs))
    assert notebook.stat().st_size < 600_000
