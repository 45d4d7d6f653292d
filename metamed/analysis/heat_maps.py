"""Drawing an input under its heat map."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

_SIDE = 512
_FOR, _AGAINST = np.array([255, 176, 0]), np.array([30, 110, 255])  # Colour-blind eyes tell these apart too.


class Explained(Protocol):
    """What drawing uses of an `Explanation`."""

    @property
    def picture(self) -> NDArray[np.float32] | None: ...
    @property
    def boxes(self) -> NDArray[np.float64] | None: ...
    @property
    def heat(self) -> NDArray[np.float32] | None: ...


def overlaid(explanation: Explained) -> tuple[Image.Image, Image.Image] | None:
    """The frames that count most, as they are and under the heat map: amber for the label, and blue against it."""
    if (heat := explanation.heat) is None or (picture := explanation.picture) is None or explanation.boxes is None:
        return None
    # Among frames that count alike, the middle ones are the likeliest to show something.
    order = np.lexsort([abs(np.arange(len(heat)) - (len(heat) - 1) / 2), -heat.max(axis=(1, 2))])
    frames = np.sort(order[:4])
    plain = [_resized(picture[frame]) for frame in frames]
    blur = np.diff(explanation.boxes[:, 1:]).min(axis=0)[:, 0].clip(max=0.25) * plain[0].size[::-1] / 4
    maps = np.stack(
        [gaussian_filter(np.asarray(Image.fromarray(heat[at]).resize(plain[0].size)), blur) for at in frames]
    )
    marked = []
    for image, share in zip(plain, maps[..., None] / max(abs(maps).max(), 1e-12), strict=True):
        grey, cover = np.asarray(image.convert("L"))[..., None], 0.65 * abs(share)
        marked.append(Image.fromarray((grey + cover * (np.where(share > 0, _FOR, _AGAINST) - grey)).astype(np.uint8)))
    return _montage(plain), _montage(marked)


def side_by_side(explanation: Explained) -> Image.Image | None:
    """The two pictures of `overlaid` as one."""
    pictures = overlaid(explanation)
    return Image.fromarray(np.hstack(list(map(np.asarray, pictures)))) if pictures else None


def _resized(frame: NDArray[np.float32]) -> Image.Image:
    levels = np.rint(frame.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0]).convert("RGB")
    factor = np.clip(max(image.size), _SIDE, 2 * _SIDE) / max(image.size)
    return image.resize((max(1, round(image.width * factor)), max(1, round(image.height * factor))))


def _montage(images: list[Image.Image]) -> Image.Image:
    across, (width, height) = int(np.ceil(len(images) ** 0.5)), images[0].size
    sheet = Image.new("RGB", (across * width, -(-len(images) // across) * height))
    for number, image in enumerate(images):
        sheet.paste(image, (number % across * width, number // across * height))
    return sheet
