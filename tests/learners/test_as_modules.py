"""A learner is an ordinary torch module, which needs no cohort."""

import pydoc

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader
from toys import blobs, mlp, patches, spots

import metamed as mm

ON_VECTORS = sorted(set(mm.LEARNERS) - {"differential"})


def task(*tasks):
    inputs = torch.randn(*tasks, 10, 8, generator=torch.Generator().manual_seed(0))
    return inputs[..., :6, :], (torch.arange(6) % 3).expand(*tasks, 6), inputs[..., 6:, :]


@pytest.mark.parametrize("name", ON_VECTORS)
def test_an_optimiser_made_before_the_first_call_holds_every_parameter(name):
    learner = mm.LEARNERS[name](mlp())
    early = {id(each) for each in learner.parameters()}
    assert learner(*task()).shape == (4, 3)
    assert {id(each) for each in learner.parameters() if each.requires_grad} <= early


@pytest.mark.parametrize("name", ["ridge", "feat", "metasgd", "mann"])
def test_tasks_soft_labels_and_state_dicts_give_the_same_logits(name):
    learner, other, (support, labels, queries) = mm.LEARNERS[name](mlp()), mm.LEARNERS[name](mlp(seed=1)), task(2)
    logits = learner.eval()(support, labels, queries)
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(learner.state_dict())))
    torch.testing.assert_close(other.eval()(support[1], one_hot(labels[1]).float(), queries[1]), logits[1])


def test_layers_that_an_optimiser_could_miss_are_named():
    class Late(mm.ProtoNet):
        pass

    with pytest.warns(UserWarning, match='"log_scale"'):
        Late(mlp())(*task())


@pytest.mark.parametrize("labels", [[0, 0, 2, 2, 3, 3], [0, 1, 2, 0, 1, -1], [0, 1], [0.0] * 6])
def test_labels_that_name_no_task_are_refused(labels):
    with pytest.raises(mm.InputError, match="labels"):
        mm.ProtoNet(mlp())(task()[0], torch.tensor(labels), task()[2])


@pytest.mark.slow
def test_a_plain_loop_trains_a_learner_that_the_verbs_then_take(tmp_path):
    learner, episodes = mm.ProtoNet(mlp()), mm.ClassEpisodes(blobs(noise=1.0), ways=3, shots=2, count=120)
    optimizer, losses = torch.optim.Adam(learner.parameters(), 0.02), []
    for support_x, support_y, query_x, query_y in DataLoader(episodes.tensors(), batch_size=4):
        optimizer.zero_grad()
        (loss := cross_entropy(learner(support_x, support_y, query_x).flatten(0, 1), query_y.flatten())).backward()
        optimizer.step()
        losses.append(loss.item())
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])
    learner.save(tmp_path / "l")
    new = mm.Cohort.from_arrays(task()[0].numpy(), task()[1].numpy())
    scores = mm.adapt(new, mm.load(tmp_path / "l", encoder=mlp())).scores(task()[2].numpy())
    torch.testing.assert_close(scores, learner(*task()).detach())


def test_tensors_are_transformed_pictures_that_change_with_the_epoch():
    cohort = spots(3, 0, each=4)
    episodes = mm.ClassEpisodes(cohort, shots=2, queries=5, count=2)
    tensors = episodes.tensors(lambda picture: picture[:, ::4, ::4])
    support, expected = tensors[0].support_x, cohort.source.batch(episodes[0].support.rows)[:, ::4, ::4]
    np.testing.assert_array_equal(support.movedim(1, -1), expected)
    assert tensors[0].query_y.bincount().tolist() == [5, 5, 5]
    tensors.set_epoch(1)
    assert not torch.equal(tensors[0].support_x, support)


def test_a_feature_map_is_the_tokens():
    pictures, learner = torch.rand(4, 3, 32, 32), mm.FRN(network := patches())
    learner(pictures, torch.arange(4) % 2, pictures).sum().backward()
    torch.testing.assert_close(learner.encoder.tokens(pictures), network(pictures).flatten(2).mT)
    assert network[0].weight.grad.any()


def test_a_frozen_network_takes_pictures_as_tensors():
    cohort, learner = spots(2, 0, each=2), mm.Ridge(mm.Pretrained(patches(), size=32))
    pictures = torch.from_numpy(cohort.source.batch(cohort.rows)).movedim(-1, 1)
    logits = learner(pictures, torch.arange(4) % 2, pictures).detach()
    torch.testing.assert_close(logits, mm.adapt(cohort, learner).scores(cohort), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_an_assigned_setting_is_saved_or_refused(tmp_path):
    learner = mm.train(blobs(), mm.ANIL(nn.Linear(8, 4)), steps=0)
    learner.test_steps = 3
    learner.save(tmp_path / "l")
    assert "test_steps=3" in repr(mm.load(tmp_path / "l", encoder=nn.Linear(8, 4)))
    for other, name, value in (
        (learner, "test_steps", 0),
        (mm.FOMAML(), "first_order", False),
        (mm.Transformer(), "depth", 1),
    ):
        with pytest.raises(mm.InputError):
            setattr(other, name, value)


def test_help_leaves_out_what_every_module_has():
    text = pydoc.render_doc(mm.MAML)
    assert "inner_steps" in text and "register_forward_hook" not in text


def test_an_episode_shows_its_pictures_and_keeps_names_as_text():
    cohort = spots(2, 0, each=3)
    page = mm.ClassEpisodes(cohort.with_column("label", ["<b>", "c"] * 3), shots=2)[0]._repr_html_()
    assert page.count("<img") == 6 and "&lt;b&gt;" in page
