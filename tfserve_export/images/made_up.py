"""Image files for the proof, written by Pillow."""

import io

import numpy as np
from PIL import ExifTags, Image

_FIRST_SIDEWAYS = 5


def image_file(pixels: np.ndarray, kind: str, mode: str = "RGB", **options: object) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


def oriented_file(pixels: np.ndarray, kind: str, orientation: int) -> bytes:
    """A file that has the size of `pixels` once it is upright."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return image_file(pixels.swapaxes(0, 1) if orientation >= _FIRST_SIDEWAYS else pixels, kind, exif=exif)
