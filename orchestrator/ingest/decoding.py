"""An image file's bytes, as the square of pixels that a network is given.

This file is copied into every registered model, so that serving sees what training saw. It may import
only NumPy, Pillow and the standard library.
"""

import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

# Pillow knows other formats too, some of which (EPS) it reads by running an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
# Decoding takes four bytes a pixel, and a small file can claim any size.
MAX_PIXELS = 120_000_000
MIN_DRAFT_SIDE = 512
BITS_PER_SAMPLE = 258  # A TIFF tag.
PADDING = (128, 128, 128)


class Framing(NamedTuple):
    """How a picture of any shape becomes a square."""

    fit: str = "crop"
    """`crop` takes the centre. `pad` and `squash` keep the whole picture."""
    resampling: str = "bilinear"


CENTRE_CROP = Framing()


class DecodeError(ValueError):
    """The bytes are not a readable image."""


class TooLargeError(DecodeError):
    """The image has more than `MAX_PIXELS`."""


def open_picture(encoded: bytes, size: int = 0) -> Image.Image:
    """The picture as a person sees it: upright, in 8-bit RGB, on white where it is transparent.

    A large JPEG is decoded at a half, a quarter or an eighth, if that leaves `size` and `MIN_DRAFT_SIDE`.
    """
    if not encoded:
        raise DecodeError("the file is empty")
    try:
        picture: Image.Image = Image.open(io.BytesIO(encoded), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if min(picture.size) >= 2 * (least := max(size, MIN_DRAFT_SIDE)):
            picture.draft(None, (least, least))
        picture.load()
        with suppress(Exception):  # Broken EXIF data spoils no picture. Pillow turns it before it trips.
            ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            picture = _to_8_bits(picture)
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    except Image.UnidentifiedImageError:
        raise DecodeError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise TooLargeError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise DecodeError(f"the image is damaged ({error})") from error


def _to_8_bits(grey: Image.Image) -> Image.Image:
    """`convert` would clip deeper grey to white."""
    values = np.nan_to_num(np.asarray(grey), posinf=0).clip(min=0)
    bits = getattr(grey, "tag_v2", {}).get(BITS_PER_SAMPLE, (16,))[0]
    if grey.mode == "F" or bits > 16:  # The file gives no white, so take the first usual one that fits.
        white = next(level for level in (1, 255, 65535, values.max()) if values.max() <= level)
    else:
        white = 2**bits - 1
    return Image.fromarray((values * (255 / white)).round().clip(max=255).astype(np.uint8))


def fit(picture: Image.Image, size: int, framing: Framing = CENTRE_CROP) -> Image.Image:
    """The picture as a square of this side."""
    if picture.size == (size, size):
        return picture
    resampling = Image.Resampling[framing.resampling.upper()]
    if framing.fit == "crop":
        side = min(picture.size)
        left, top = (picture.width - side) / 2, (picture.height - side) / 2
        return picture.resize((size, size), resampling, (left, top, left + side, top + side), reducing_gap=2)
    if framing.fit == "squash":
        return picture.resize((size, size), resampling, reducing_gap=2)
    width, height = (max(1, round(side * size / max(picture.size))) for side in picture.size)
    square = Image.new("RGB", (size, size), PADDING)
    scaled = picture.resize((width, height), resampling, reducing_gap=2)
    square.paste(scaled, ((size - width) // 2, (size - height) // 2))
    return square


def decode(encoded: bytes, size: int, framing: Framing = CENTRE_CROP) -> NDArray[np.uint8]:
    """[size, size, RGB]."""
    return np.asarray(fit(open_picture(encoded, size), size, framing))
