"""The names that the manual promises. One may be added here, and none removed."""

import inspect

import pytest

import metamed as mm

NAMES = """
ANIL Bag CATALOG ClassEpisodes ClusterEpisodes Cohort Conv4 Dense ENCODERS Embeddings Encoder Episode FOMAML
FewShotClassifier FineTune HyperNetwork InputError LEARNERS Learner LocalPrototypes Logistic MAML MANN MatchingNet
MetaSGD Network OrganEpisodes PatientEpisodes Phenotypes Predictor Pretrained ProtoNet Question RelationNet Report
Reptile ResNet12 Ridge SampleEpisodes Samples SiteEpisodes State SuperpixelEpisodes Tabular Transformer ViewEpisodes
Triplanar Volume adapt as_batches combine_labels evaluate load pretrain read_image read_volume register search suggest
synthetic_lesions testing train write_mask
"""
MEMBERS = {
    "Cohort": "read from_arrays from_dataset combine table classes units take split labelled "
    "without_labels with_labels",
    "Predictor": "predict update save",
    "NumberPredictor": "predict_interval calibrated",
    "ClassPredictor": "calibrated predict_proba predict_set scores rank instance_scores rules unusual nearest "
    "explain novelty drift worth export regions review estimate_prevalence prevalence update save",
    "Report": "to_frame save",
    "Learner": "build adapt score loss logged prepare fit embed save regresses",
    "Encoder": "setup fit prepare estimates keeps_inputs",
}
KEYWORDS = {
    "train": "data learner encoder episodes steps batch lr validate run seed fewest_patients window device",
    "adapt": "support learner unlabelled pool_method descriptions keep_known rename prevalence "
    "encoder window seed device",
    "evaluate": "data learner ways shots queries count seed by new_site keep_known transductive baselines calibration "
    "overlays threshold prevalence train_on training device",
    "suggest": "pool learner count encoder window seed device",
    "pretrain": "cohort objective encoder augment steps batch lr run seed size window device",
    "load": "path run device",
}
LEARNERS = "anil finetune fomaml hypernetwork local logistic maml mann matching metasgd protonet relation reptile ridge"
ENCODERS = "bag bag-attention bag-max bag-mean conv4 dense embeddings network pretrained question resnet12 table terms"


def test_the_package_has_each_name():
    assert set(NAMES.split()) <= set(mm.__all__)
    assert all(getattr(mm, name) is not None for name in mm.__all__)


@pytest.mark.parametrize("owner", MEMBERS)
def test_a_class_has_each_member(owner):
    assert set(MEMBERS[owner].split()) <= set(dir(getattr(mm, owner)))


@pytest.mark.parametrize("verb", KEYWORDS)
def test_a_verb_takes_each_keyword(verb):
    assert set(KEYWORDS[verb].split()) <= set(inspect.signature(getattr(mm, verb)).parameters)


def test_the_registries_have_each_name():
    assert {*LEARNERS.split(), "transformer"} <= set(mm.LEARNERS)
    assert {*ENCODERS.split(), "self-taught"} <= set(mm.ENCODERS)
