import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from kind_files import TOPICS, note, sheet_of, through_the_verbs
from safetensors.torch import save_file

import metamed as mm
from metamed.backbones.sentences import published
from metamed.encoders.sequences import notes

SHEET = sheet_of(TOPICS, 4, lambda label, number: {"report": note(label, number)})


@pytest.fixture(scope="module")
def predictor():
    return mm.adapt(mm.Cohort.read(SHEET, text="report"), encoder="text-ngrams")


@pytest.mark.slow
def test_the_verbs(metamed, monkeypatch, bert):
    monkeypatch.setattr(notes, "published", lambda _, *rest: published(str(bert[0]), *rest))
    sheet = SHEET.assign(report=SHEET.report + SHEET.groupby("label").ngroup().map(lambda n: " dark" * 9 * n))
    assert through_the_verbs(metamed, sheet, "--text report").learner.encoder.view_widths == (8192, 16)


def test_every_passage_of_a_long_note_counts(bert):
    words = ["dark"] * 1000 + ["bright"] * 8  # Eight passages of 126.
    cohort = mm.Cohort.from_arrays([" ".join(words)], kind="text")
    (encoder := mm.ENCODERS["text-sentences"](sentences=bert[0])).setup(cohort)
    ids = torch.tensor([5] * 1000 + [4] * 8).view(8, 126)
    expected = torch.nn.functional.normalize(bert[1](ids).last_hidden_state.mean(dim=1)).mean(dim=0)
    torch.testing.assert_close(encoder.prepare(cohort)[0], expected)


def test_notes_come_as_strings_files_folders_and_sheets(predictor, tmp_path):
    texts = {"eye/a.txt": note("eye", 50), "lung/b.txt": note("lung", 51, words=50_000)}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text.replace(" ", "\r\n"))
    listing = pd.DataFrame({"path": [tmp_path / name for name in texts]})
    pd.DataFrame({"Report": list(texts.values())}).to_csv(tmp_path / "cells.csv", index=False)
    expected = predictor.scores(list(texts.values()))
    given = [tmp_path, list(listing.path), listing, tmp_path / "cells.csv", [text.encode() for text in texts.values()]]
    for each in (*given, mm.Cohort.read(tmp_path), mm.Cohort.read(listing)):
        torch.testing.assert_close(predictor.scores(each), expected)
    assert mm.Cohort.read(tmp_path).classes == ("eye", "lung")
    # A cell is a note, even if a file has that name.
    assert predictor.read(pd.DataFrame({"report": listing.path})).source.load(0) == str(listing.path[0])


def test_faults_name_the_row(predictor):
    with pytest.raises(mm.InputError, match="Row 1 of the DataFrame has no text"):
        mm.Cohort.read(pd.DataFrame({"note": ["a cough", " "], "label": "a"}), kind="text")
    with pytest.raises(mm.InputError, match="Note 0 has 1,000,002 characters"):
        predictor.predict("a " * 500_001)
    with pytest.raises(mm.InputError, match="There is no file or folder"):
        predictor.predict("my notes")
    cut = mm.Cohort.read(pd.DataFrame({"text": ["a" * 32_767]}), text="text")
    assert "where Excel cuts a cell off: row 0" in cut.reading.notes[0]


def test_copies_of_a_note_stay_together_but_not_stock_phrases():
    cohort = mm.Cohort.from_arrays([note("eye", 0), f" {note('eye', 0)}\n", "Normal.", "Normal."], kind="text")
    assert cohort.units[0] == cohort.units[1] != cohort.units[2] != cohort.units[3]


def test_no_word_is_in_a_file(predictor, tmp_path):
    predictor.save(tmp_path / "model")
    words = "|".join(word[:6] for topic in TOPICS.values() for word in topic.split() if len(word) > 5)
    assert len(files := list(tmp_path.iterdir())) == 2
    assert not any(re.search(words.encode(), file.read_bytes().lower()) for file in files)


def test_an_update_is_the_same_as_adapting_at_once(predictor):
    first, second = (mm.Cohort.read(SHEET[half::2], text="report") for half in (0, 1))
    updated = mm.adapt(first, encoder="text-ngrams").update(second)
    np.testing.assert_allclose(updated.scores(SHEET), predictor.scores(SHEET), atol=1e-4)


def test_scripts_without_spaces_are_read():
    support = mm.Cohort.from_arrays(["患者咳嗽有痰", "患者皮疹瘙痒"], ["lung", "skin"], kind="text")
    assert mm.adapt(support, encoder="text-ngrams").predict(["今天皮疹", "今天咳嗽"]) == ["skin", "lung"]


def test_a_removed_word_is_gone_wherever_it_stood(predictor):
    encoder = predictor.learner.encoder
    parts = encoder.occlusion(predictor.read("Rash and itch, rash again"), 0)
    assert parts.names == ["rash", "and", "itch", "again"]
    without = parts.without(torch.tensor([[True, False, False, False]]))
    torch.testing.assert_close(without, encoder.prepare(predictor.read("and itch, again")))


def test_a_gradient_learner_adapts_on_notes():
    support = mm.Cohort.read(SHEET[:8], text="report")
    assert mm.adapt(support, "maml", encoder="text-ngrams").predict([note("lung", 60)]) == ["lung"]


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_sentence_encoder_is_refused(name, bert, tmp_path):
    (shutil.copytree(bert[0], tmp_path / "bert") / name).write_text("{")
    with pytest.raises(mm.InputError, match="is not a BERT"):
        published(str(tmp_path / "bert"))


def test_vowel_signs_tell_words_apart():
    fever, pain = "বুকে জ্বর", "বকে জ্বর"
    predictor = mm.adapt(mm.Cohort.from_arrays([fever, pain], ["a", "b"], kind="text"), encoder="text-ngrams")
    assert predictor.predict([fever, pain]) == ["a", "b"]
    assert predictor.learner.encoder.occlusion(predictor.read(fever), 0).names == fever.split()


@pytest.mark.parametrize("stop", ["", "."])
def test_a_long_note_is_explained_in_few_parts_that_cover_it(predictor, stop):
    text = " ".join(f"word{number}{stop}" for number in range(20_000))
    parts = predictor.learner.encoder.occlusion(predictor.read(text), 0)
    assert 4 <= len(parts.names) <= 20
    assert not parts.without(torch.ones(1, len(parts.names), dtype=torch.bool)).any()


def published_as(folder, bert, pooling, modules=("Transformer", "Pooling")):
    """The tiny BERT with the files of sentence-transformers, a prefix, and Google's names for its weights."""
    (shutil.copytree(bert[0], folder) / "Pooling").mkdir()
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{name}", "path": name} for name in modules],
        "Pooling/config.json": pooling,
        "config_sentence_transformers.json": {"prompts": {"ask": "is it "}, "default_prompt_name": "ask"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    weights = bert[1].state_dict().items()
    old = {name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): each for name, each in weights}
    save_file(old, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode": "max"}, lambda tokens: tokens.amax(dim=0)),
    ],
)
def test_a_sentence_encoder_keeps_its_own_pooling_and_prefix(bert, tmp_path, pooling, pooled):
    encoder = mm.ENCODERS["text-sentences"](sentences=published_as(tmp_path / "bert", bert, pooling))
    cohort = mm.Cohort.from_arrays(["dark ?", "bright"], ["a", "b"], kind="text")
    mm.adapt(cohort, encoder=encoder).save(tmp_path / "model")
    loaded = mm.load(tmp_path / "model").learner.encoder
    expected = pooled(bert[1](torch.tensor([[2, 3, 5, 6]])).last_hidden_state[0])
    for found in loaded.prepare(cohort)[0], loaded.reader(["dark ?"])[0]:
        torch.testing.assert_close(found, expected / expected.norm())


def test_a_sentence_encoder_with_further_layers_is_refused(bert, tmp_path):
    with pytest.raises(mm.InputError, match='"Dense"'):
        published(str(published_as(tmp_path / "bert", bert, {"pooling_mode": "cls"}, ("Pooling", "Dense"))))


def test_a_sentence_encoder_that_asks_for_lower_case_gets_it(bert, tmp_path):
    cased, lowered = (published_as(tmp_path / name, bert, {"pooling_mode": "mean"}) for name in ("cased", "lowered"))
    (lowered / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
    shouted, plain = published(str(cased))(["BRIGHT", "bright"])
    assert not torch.allclose(shouted, plain)
    torch.testing.assert_close(published(str(lowered))(["BRIGHT"])[0], plain)


def test_a_pooling_that_could_not_be_downloaded_is_not_taken_for_the_mean(bert, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    cached = {file.name: str(file) for file in bert[0].iterdir()}
    monkeypatch.delenv("METAMED_WEIGHTS", raising=False)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda _, name, revision: cached.get(name))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(mm.InputError, match=r"modules\.json could not be downloaded"):
        published("someone/sentences")
