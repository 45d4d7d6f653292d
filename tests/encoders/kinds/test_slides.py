from functools import partial

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
import timm
import torch
from kind_files import STAINS, sheet_of, slide_pixels, through_the_verbs, tiny_network, write_slide
from PIL import Image

import metamed as mm
from metamed.encoders.nested import slides as encoding
from tasksets.scans import slides

pytest.importorskip("openslide", reason="needs the extra metamed[slides]")
AT_20X = {"photometric": "rgb", "resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}


def read(*files, **options):
    return mm.Cohort.read(pd.DataFrame({"path": files, "label": list(STAINS)[: len(files)]}), kind="slide", **options)


def tiles_encoder():
    torch.manual_seed(0)
    network = timm.models.VisionTransformer(32, 16, num_classes=0, embed_dim=16, depth=1, num_heads=1)
    return mm.Pretrained(network, size=32, trainable=False, precision="float32")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A pink slide, a blue one, and a pink one with a blue tile."""
    folder, mixed = tmp_path_factory.mktemp("slides"), slide_pixels("pink", 2, [(0, 0), (0, 1), (1, 1)])
    mixed[:224, 224:] = slide_pixels("blue", 3)[:224, :224]
    pictures = [slide_pixels("pink", 0), slide_pixels("blue", 1), mixed]
    return [write_slide(folder / f"{number}.tif", pixels) for number, pixels in enumerate(pictures)]


@pytest.mark.slow
def test_the_verbs(metamed, tmp_path):
    sheet = sheet_of(STAINS, 4, lambda label, n: {"path": write_slide(tmp_path / f"{n}.tif", slide_pixels(label, n))})
    predictor = through_the_verbs(metamed, sheet, "--kind slide --tiles 1", tiny_network(tmp_path))
    assert (predictor.learner.encoder.schema.magnification, predictor.learner.encoder.schema.tiles) == (20, 1)
    metamed("predict", "c.safetensors", "0.tif", "--tiles", "2", "--instances", "tiles.csv")
    assert pd.read_csv("tiles.csv")[["x", "y", "size"]].to_numpy().tolist() == [[0, 0, 224], [224, 224, 224]]


def test_tissue_is_told_from_glass_dust_and_black(tmp_path):
    pixels = slide_pixels("pink", 0, [(0, 2), (2, 1)], grid=3)
    pixels[:224, :224], pixels[224:448, :224], pixels[448:, 448:480] = 0, 120, STAINS["pink"]
    tiles = read(write_slide(tmp_path / "a.tif", pixels)).source.tiles(0)
    assert tiles.index.tolist() == [(448, 0, 224), (224, 448, 224)]
    np.testing.assert_allclose(255 * tiles.frames(0)[0], pixels[:224, 448:], atol=1e-3)


@pytest.mark.parametrize("levels", [(1,), (1, 2, 4)])
def test_tiles_are_the_same_from_a_finer_scan(tmp_path, levels, monkeypatch):
    monkeypatch.setattr(slides, "_BLOCK", 300)
    monkeypatch.setattr(slides, "_OVERVIEW", 224)
    pixels = slide_pixels("blue", 0)
    file = write_slide(tmp_path / "a.tif", pixels.repeat(2, 0).repeat(2, 1), 0.25, levels)
    source = read(file).source
    assert source.places(0).tolist() == [(0, 0, 448), (448, 448, 448)]
    np.testing.assert_allclose(255 * source.tiles(0).frames(1)[0], pixels[224:, 224:], atol=1e-3)
    np.testing.assert_array_equal(source.thumbnail(0)[0], pixels[::2, ::2])
    assert read(file, magnification="10x").source.places(0).tolist() == [(0, 0, 896)]
    assert len(read(file, magnification="scanned").source.tiles(0)) == 8


def squares(pixels):
    return [pixels[y : y + 224, x : x + 224].copy() for y in (0, 224) for x in (0, 224)]


def omitted(path, pixels):
    tiles = (each if each.min() < 240 else None for each in squares(pixels))
    tifffile.imwrite(path, tiles, shape=pixels.shape, dtype="u1", tile=(224, 224), compression="zlib", **AT_20X)


def clear(path, pixels):
    tissue = (pixels.min(axis=2, keepdims=True) < 240).astype("u1")
    tifffile.imwrite(path, np.dstack([pixels * tissue, 255 * tissue]), tile=(64, 64), extrasamples=[2], **AT_20X)


def planes(path, pixels):
    tifffile.imwrite(path, pixels.transpose(2, 0, 1), tile=(96, 64), planarconfig="separate", **AT_20X)


def strips(path, pixels):
    tifffile.imwrite(path, pixels, rowsperstrip=100, **AT_20X)


def ome_with_a_large_label(path, pixels):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(np.full((512, 512, 3), STAINS["green"], "u1"), tile=(64, 64), metadata={"Name": "Label Image"})
        file.write(pixels, tile=(64, 64), subifds=1, metadata={"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"})
        file.write(pixels[::2, ::2], tile=(64, 64), subfiletype=1)


def aperio_in_ycbcr(path, pixels):
    tiles = squares(np.asarray(Image.fromarray(pixels).convert("YCbCr")))
    streams = (imagecodecs.jpeg2k_encode(each, codecformat="j2k", mct=False) for each in tiles)
    about = {"description": "Aperio Image Library\r\n448x448|AppMag = 40|MPP = 0,5", "metadata": None}
    tifffile.imwrite(path, streams, shape=pixels.shape, dtype="u1", tile=(224, 224), compression=33003, **about)


@pytest.mark.parametrize("write", [omitted, clear, planes, strips, ome_with_a_large_label, aperio_in_ycbcr])
def test_a_slide_is_the_same_however_it_is_stored(tmp_path, write):
    write(tmp_path / "a.tif", pixels := slide_pixels("pink", 0))
    source = read(tmp_path / "a.tif").source
    assert source.places(0).tolist() == [(0, 0, 224), (224, 224, 224)]
    np.testing.assert_allclose(255 * source.tiles(0).frames(1)[0], pixels[224:, 224:], atol=4)
    assert source.thumbnail(0)[0][:224, 224:].min() > 235


def test_a_second_scene_does_not_vanish(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=True) as file:
        for grid in (3, 2):
            file.write(slide_pixels("pink", 0, grid=grid), tile=(64, 64), metadata={"PhysicalSizeX": 0.5})
    with pytest.raises(mm.InputError, match="2 scanned regions"):
        read(tmp_path / "a.tif")


def test_pale_tissue_is_told_from_noisy_glass(tmp_path):
    pixels = np.full((448, 448, 3), (240, 243, 238)) + np.random.default_rng(0).integers(-8, 9, (448, 448, 3))
    pixels[224:, :224] -= (14, 15, 2)
    assert read(write_slide(tmp_path / "a.tif", pixels.astype("u1"))).source.places(0).tolist() == [(0, 224, 224)]


def test_the_label_and_the_macro_picture_are_never_read(data, tmp_path):
    real, copy = data / "whole-slide/CMU-1-Small-Region.svs", tmp_path / "copy.svs"
    content = bytearray(real.read_bytes())
    with tifffile.TiffFile(real) as file:
        for page in (each.keyframe for each in file.series if each.name in ("Label", "Macro")):
            for start, count in zip(page.dataoffsets, page.databytecounts, strict=True):
                content[start : start + count] = bytes(count)
    assert content != real.read_bytes()
    copy.write_bytes(content)
    cohort = mm.Cohort.read(pd.DataFrame({"slide": [real, copy]}))
    assert cohort.identities[0] == cohort.identities[1]
    assert 30 < len(tiles := cohort.source.tiles(1)) < 60
    assert tiles.frames(10).mean() < 0.85


def test_faults_name_the_file(tmp_path, files, monkeypatch):
    pixels = slide_pixels("pink", 0)
    (tmp_path / "cut.tif").write_bytes(files[0].read_bytes()[:-10])
    faults = {
        tmp_path / "cut.tif": "cut short",
        write_slide(tmp_path / "bare.tif", pixels, None): "does not state its resolution",
        write_slide(tmp_path / "coarse.tif", pixels, 2.0): "scanned at about 5x",
        write_slide(tmp_path / "grey.tif", pixels[..., 0]): "not a brightfield slide",
        write_slide(tmp_path / "glass.tif", slide_pixels("pink", 0, ())): "no tile of stained tissue",
    }
    for file, message in faults.items():
        with pytest.raises(mm.InputError, match=f"{file.name}.* {message}"):
            mm.adapt(read(files[0], file), encoder=tiles_encoder())
    with pytest.raises(mm.InputError, match="need a frozen network"):
        mm.adapt(read(*files), encoder="conv4")
    monkeypatch.setattr(slides, "MAX_SIDE", 400)
    with pytest.raises(mm.InputError, match="the limit is 400 a side"):
        read(write_slide(tmp_path / "large.tif", pixels))


def test_streamed_pools_are_those_of_all_tiles_at_once(files, monkeypatch):
    monkeypatch.setattr(encoding, "_TILES_A_BATCH", 2)
    cohort, encoder = read(files[2]), mm.Slide(tiles_encoder())
    encoder.setup(cohort)
    tiles = mm.Cohort.bare(cohort.source.tiles(0), np.arange(3))
    vectors = encoder.inner.plain_vectors(encoder.inner.prepare(tiles)).double()
    mean, spread, top, kernel = encoder.prepare(cohort)[0].double().split(encoder.metadata.parts)
    expected = [vectors.mean(dim=0), vectors.std(dim=0, correction=0), vectors.amax(dim=0)]
    torch.testing.assert_close([mean, spread, top], expected, atol=1e-5, rtol=0)
    gaussian = (-((encoding._SHARPNESS * torch.cdist(vectors, vectors)) ** 2) / 2).exp().mean()
    assert 2 * kernel.square().mean().item() == pytest.approx(gaussian.item(), abs=0.05)


@pytest.mark.parametrize("outer", [mm.Slide, partial(mm.Bag, pooling="mean")], ids=["slide", "bag"])
def test_the_odd_tile_is_found_at_the_models_magnification(files, outer):
    predictor = mm.adapt(read(*files[:2]), encoder=outer(tiles_encoder()))
    other = read(files[2])
    for ask in (
        lambda: predictor.read(files[2], magnification=10),
        lambda: predictor.predict(read(files[2], magnification=10)),
    ):
        with pytest.raises(mm.InputError, match=r"magnification=10.* cannot apply"):
            ask()
    assert predictor.instance_scores(other)[0].idxmax(axis=1).to_dict() == {
        (0, 0, 224): "pink",
        (224, 0, 224): "blue",
        (224, 224, 224): "pink",
    }
    parts = predictor.learner.encoder.occlusion(other, 0)
    assert parts.boxes[1].tolist() == [[0, 1], [0, 0.5], [0.5, 1]]
    assert predictor.scorer(parts.without(~torch.eye(3, dtype=torch.bool))).argmax(dim=1).tolist() == [1, 0, 1]


@pytest.mark.parametrize("outer", [mm.Slide, partial(mm.Bag, pooling="mean")], ids=["slide", "bag"])
def test_a_cohort_is_cut_as_the_model_was(files, outer):
    predictor = mm.adapt(read(*files[:2], tiles=1, magnification=22), encoder=outer(tiles_encoder()))
    assert [size for _, _, size in predictor.instance_scores(read(files[2]))[0].index] == [204]
    np.testing.assert_allclose(predictor.scores(read(files[2])), predictor.scores(files[2]))


def test_several_slides_make_a_bag_and_only_the_slides_weights_train(files):
    sheet = pd.DataFrame({"path": files, "label": ["pink", "blue", "pink"], "case": [1, 2, 1]})
    predictor = mm.adapt(mm.Cohort.read(sheet, kind="slide", bag="case"), encoder=tiles_encoder())
    assert predictor.predict(sheet) == ["pink", "blue"]
    trained = [name for name, each in predictor.learner.encoder.named_parameters() if each.requires_grad]
    assert trained == ["inner.whitening.log_weights"]
