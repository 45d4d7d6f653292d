"""Small pictures for a notebook."""

import base64
import io

import numpy as np
from PIL import Image

_SIDE = 64


def thumbnail_html(frames: np.ndarray) -> str:
    """An `img` element that shows the middle one of `[frames, height, width, channels]`, from 0 to 1."""
    levels, png = np.rint(frames[len(frames) // 2] * 255).astype(np.uint8), io.BytesIO()
    Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0]).resize((_SIDE, _SIDE)).save(png, "PNG")
    return f'<img style="display:inline" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
