import base64
import io

import numpy as np
import pandas as pd
import pytest
from kind_files import slide_pixels, write_slide
from PIL import Image
from torch import nn

import metamed as mm
from metamed.serving.viewer import Viewer

pytest.importorskip("openslide", reason="needs the extra metamed[slides]")


@pytest.mark.slow
def test_a_slide_shows_its_overview_and_then_each_tile(tmp_path):
    files = [write_slide(tmp_path / f"{stain}.tif", slide_pixels(stain, 0)) for stain in ("pink", "blue")]
    cohort = mm.Cohort.read(pd.DataFrame({"path": files, "label": ["pink", "blue"]}), kind="slide")
    network = mm.Pretrained(nn.Conv2d(3, 4, 8, 8), size=32, trainable=False)
    viewer = Viewer(mm.adapt(cohort, encoder=network).scorer.encoder, cohort.take([1]))
    assert viewer.layout() == {"frames": 3, "first": 0}
    overview, *tiles = (Image.open(io.BytesIO(base64.b64decode(viewer.frame(n).split(",")[1]))) for n in range(3))
    for number, tile in enumerate(tiles):
        assert np.allclose(np.asarray(tile) / 255, cohort.source.tiles(1).frames(number)[0], atol=0.003)
    assert overview not in tiles
    with pytest.raises(mm.InputError, match="no frame 3"):
        viewer.frame(3)
    with pytest.raises(mm.InputError, match="no such stretch"):
        viewer.traces(0, 1)
