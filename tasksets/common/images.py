"""Frames as images that a web page or a notebook can show."""

import base64
import io

import numpy as np
from PIL import Image


def as_image(frame: np.ndarray) -> Image.Image:
    """A frame `[height, width, channels]`, from 0 to 1, in RGB. Unless it has three channels, its first is shown."""
    levels = np.rint(frame.clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0]).convert("RGB")


def as_address(image: Image.Image) -> str:
    """A `data:` address, which a page shows with no further request. Small pictures are magnified, so they are PNG."""
    kind = "jpeg" if max(image.size) >= 512 else "png"
    image.save(file := io.BytesIO(), kind, quality=95, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnail_html(frames: np.ndarray) -> str:
    """An `img` element that shows the middle one of `[frames, height, width, channels]`, from 0 to 1."""
    small = as_image(frames[len(frames) // 2]).resize((64, 64))
    return f'<img style="display:inline" src="{as_address(small)}">'
