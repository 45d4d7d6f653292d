import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from toys import accuracy

import metamed as mm
from metamed.backbones.sentences import published
from metamed.encoders.nested.attention import QuestionAttention

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """The answer needs both the synthetic picture and the question."""
    folder, rows, rng = tmp_path_factory.mktemp("asked"), [], np.random.default_rng(0)
    for number in range(24):
        pixels = rng.integers(50, size=(32, 32), dtype="uint8") + np.uint8(200 * (number % 2))
        Image.fromarray(pixels).save(folder / f"{number}.png")
        rows += [
            (f"{number}.png", f"{word} ?", ("yes", "no")[(number + place) % 2])
            for place, word in enumerate(["dark", "bright"])
        ]
    pd.DataFrame(rows, columns=["path", "question", "answer"]).to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


def test_a_sentence_is_the_mean_of_its_tokens_whatever_its_batch(bert):
    expected = bert[1](torch.tensor([[4, 6]])).last_hidden_state[0].mean(dim=0).detach()
    torch.testing.assert_close(published(str(bert[0]))(["bright ?", "is it dark ?"])[0], expected / expected.norm())


def test_attention_equals_its_formula_and_learns_where_each_question_looks():
    torch.manual_seed(0)
    attention, questions = QuestionAttention(3, 3, 6, 5), torch.eye(3).repeat(20, 1)
    tokens = torch.nn.functional.normalize(torch.randn(60, 3, 6), dim=2)
    wanted = (questions[:, None] @ tokens)[:, 0] @ attention.reduction
    optimizer = torch.optim.Adam(attention.parameters(), 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        (-(attention(questions, tokens) * wanted).sum()).backward()
        optimizer.step()
    query, keys = (each.detach().numpy() for each in (questions @ attention.to_query, tokens @ attention.to_key))
    weights = softmax(np.einsum("npk,nk->np", keys, query[:, :8]) + query[:, 8:], axis=1)
    found = np.einsum("np,npd,dr->nr", weights, tokens, attention.reduction)
    assert attention(questions, tokens).detach().numpy() == pytest.approx(
        found / np.linalg.norm(found, axis=1, keepdims=True), abs=1e-5
    )
    assert (weights * questions.numpy()).sum(axis=1).mean() > 0.9


def test_a_pictures_questions_stay_on_one_side(sheet):
    rest, held = mm.Cohort.read(sheet, patient="each-row").split(share=0.5)
    assert len(rest) == len(held) == 24 and not set(rest.table.path) & set(held.table.path)


def test_answers_need_the_picture_and_the_file_needs_nothing_else(bert, sheet, tmp_path, offline):
    rest, held = mm.Cohort.read(sheet, patient="each-row").split(share=0.5)
    seeing, blind = (
        mm.adapt(
            rest,
            mm.train(
                rest,
                encoder=mm.Question(
                    mm.Pretrained("test_vit", weights=False, size=32, tokens=2), sentences=bert[0], sees=sees
                ),
                steps=0,
                validate=False,
            ),
        )
        for sees in (True, False)
    )
    assert accuracy(seeing, held) > 0.95 and accuracy(blind, held) < 0.7
    seeing.save(tmp_path / "p.safetensors")
    assert str(bert[0]).encode() not in (tmp_path / "p.safetensors").read_bytes()
    loaded, picture = mm.load(tmp_path / "p.safetensors"), sheet.with_name("1.png")
    assert loaded.predict([(picture, "bright ?"), (picture, "dark ?")]) == ["yes", "no"]
    assert loaded.learner.encoder.attention.to_query.shape == (16, 8 + 4)
    parts = loaded.learner.encoder.occlusion(held.take([0]), 2)
    whole, *_ = parts.without(torch.tensor([[False] * 4, [True] + [False] * 3]))
    torch.testing.assert_close(whole, loaded.learner.encoder.prepare(held.take([0]))[0], atol=0.02, rtol=0.02)
    assert loaded.predict(sheet) == seeing.predict(mm.Cohort.read(sheet))
    with pytest.raises(mm.InputError, match="needs a question"):
        loaded.predict([picture])


def test_answers_weigh_as_often_as_they_were_given(bert, sheet, tmp_path):
    table = pd.read_csv(sheet).assign(question="dark ?", answer=["yes"] * 40 + ["no"] * 8)
    table = pd.concat([table[::2], table[1::2].assign(question="bright ?", answer="no")])
    table.loc[0, "answer"] = "seldom"
    cohort = mm.Cohort.read(table, files=sheet.parent, patient="each-row")
    encoder = mm.Question(mm.Pretrained("test_vit", weights=False, size=32), sentences=bert[0], sees=False)
    mm.adapt(cohort, encoder=encoder).save(tmp_path / "p")
    assert mm.load(tmp_path / "p").update(cohort.take([1])).predict(cohort) == ["yes"] * 24 + ["no"] * 24
    with pytest.raises(mm.InputError, match="no prevalence"):
        mm.adapt(cohort, encoder=encoder, prevalence={"yes": 0.5})
