"""An image file's bytes, as the square of pixels that a network is given.

This file is copied into every registered model, so that serving sees what training saw. It may import
only NumPy, Pillow and the standard library.
"""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

# Pillow knows other formats too, some of which (EPS) it reads by running an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")


class DecodeError(ValueError):
    """The bytes are not a readable image."""


def open_picture(encoded: bytes) -> Image.Image:
    """The picture as a person sees it: upright, in 8-bit RGB, on white where it is transparent."""
    if not encoded:
        raise DecodeError("the file is empty or missing")
    try:
        picture: Image.Image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
            picture = Image.fromarray((np.asarray(picture).clip(0, 65535) / 257).round().astype(np.uint8))
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    except Image.UnidentifiedImageError:
        raise DecodeError("not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise DecodeError(f"the image is damaged or too large ({error})") from error


def decode(encoded: bytes, size: int) -> NDArray[np.uint8]:
    """The picture's central square, scaled to [size, size, RGB]."""
    picture = open_picture(encoded)
    if picture.size != (size, size):
        picture = ImageOps.fit(picture, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(picture)
