"""An image file's bytes, as the square of pixels that a network is given.

This file is copied into every registered model, so that serving sees what training saw. It may import
only NumPy, Pillow, its HEIC plugin, pydicom and the standard library.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

# Pillow knows other formats too, some of which (EPS) it reads by running an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypheis", b"ftypmif1", b"ftypmsf1")
TIFF_STARTS = (b"II*\0", b"MM\0*")
# Decoding takes four bytes a pixel, and a small file can claim any size.
MAX_PIXELS = 120_000_000
MIN_DRAFT_SIDE = 512
BITS_PER_SAMPLE = 258  # A TIFF tag.
DICOM_MARK, DICOM_PREAMBLE = b"DICM", 128
NEEDS_PYDICOM = "a DICOM file, which takes `pip install 'coteach[dicom]'`, or pydicom itself"
PADDING, NEARLY_WHITE = (128, 128, 128), 245


class Framing(NamedTuple):
    """How a picture of any shape and depth becomes a square of 8 bits."""

    fit: str = "crop"
    """`crop` takes the centre. `pad` and `squash` keep the whole picture."""
    resampling: str = "bilinear"
    grey_range: tuple[float, float] | None = None
    """Black and white, for grey of more than 8 bits. By default, each file's own."""


CENTRE_CROP = Framing()


class DecodeError(ValueError):
    """The bytes are not a readable image."""


class TooLargeError(DecodeError):
    """The image has more than `MAX_PIXELS`."""


def open_picture(encoded: bytes, size: int = 0, framing: Framing = CENTRE_CROP) -> Image.Image:
    """The picture as a person sees it: upright, in 8-bit RGB, on white where it is transparent.

    A large JPEG is decoded at a half, a quarter or an eighth, if that leaves `size` and `MIN_DRAFT_SIDE`.
    """
    with opening(encoded) as picture:
        if min(picture.size) >= 2 * (least := max(size, MIN_DRAFT_SIDE)):
            picture.draft(None, (least, least))
        picture.load()
        with suppress(Exception):  # Broken EXIF data spoils no picture. Pillow turns it before it trips.
            ImageOps.exif_transpose(picture, in_place=True)
        if is_deep_grey(picture):
            picture = _to_8_bits(picture, framing.grey_range or (0, own_white(picture)))
        if picture.has_transparency_data:
            picture = _on_a_background(picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")


@contextmanager
def opening(encoded: bytes) -> Iterator[Image.Image]:
    """The file as Pillow has it, not decoded yet. Whatever goes wrong with it is a `DecodeError`."""
    if not encoded:
        raise DecodeError("the file is empty")
    try:
        if is_dicom(encoded):
            picture = _dicom_picture(encoded)
        else:
            picture = Image.open(io.BytesIO(encoded), formats=_formats_for(encoded))
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield picture
    except Image.UnidentifiedImageError:
        if encoded.startswith(TIFF_STARTS):
            raise DecodeError("a TIFF that is damaged, or has more bands than grey, RGB or RGBA") from None
        raise DecodeError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise TooLargeError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except ImportError:
        heic = "a HEIC image, which takes `pip install pillow-heif`"
        raise DecodeError(NEEDS_PYDICOM if is_dicom(encoded) else heic) from None
    except DecodeError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise DecodeError(f"the image is damaged ({error})") from error


def _formats_for(encoded: bytes) -> tuple[str, ...]:
    if encoded[4:12] not in HEIC_BRANDS or b"avif" in encoded[:32]:
        return FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)


def is_dicom(encoded: bytes) -> bool:
    return encoded[DICOM_PREAMBLE : DICOM_PREAMBLE + len(DICOM_MARK)] == DICOM_MARK


def _dicom_picture(encoded: bytes) -> Image.Image:
    """Its first frame in 8 bits, as a viewer shows it."""
    from pydicom import dcmread, pixels

    file = dcmread(io.BytesIO(encoded))
    if "Rows" not in file:
        raise DecodeError("a DICOM file that holds no picture")
    if file.Rows * file.Columns > MAX_PIXELS:
        raise Image.DecompressionBombError
    try:
        values = pixels.pixel_array(file, index=0)
    except RuntimeError as error:  # Its text lists the packages that would do.
        raise DecodeError(" ".join(str(error).split())) from None
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, file)[..., :3]
        shares = values / np.iinfo(values.dtype).max
    elif values.ndim == 3:
        shares = values / (2**file.BitsStored - 1)
    else:
        shares = _windowed(values, file)
        shares = 1 - shares if file.PhotometricInterpretation == "MONOCHROME1" else shares
    picture = Image.fromarray((255 * shares).round().astype(np.uint8))
    picture.info["frames"] = int(file.get("NumberOfFrames") or 1)
    return picture


def _windowed(stored: NDArray[Any], file: Any) -> NDArray[np.floating]:
    """From 0 to 1, by the file's first window or its table.

    With neither, from its least value to its most.
    """
    from pydicom import pixels

    # An enhanced file keeps these with its frames.
    for groups in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
        for name in "PixelValueTransformationSequence", "FrameVOILUTSequence":
            for found in (file.get(groups) or [{}])[0].get(name, [])[:1]:
                file.update(found)
    is_blank = "RescaleSlope" in file and None in (file.RescaleSlope, file.get("RescaleIntercept"))
    values = stored if is_blank else pixels.apply_modality_lut(stored, file)
    if file.get("WindowCenter") not in (None, "") and file.get("WindowWidth"):
        centre, width = (float(np.ravel(file.get(tag))[0]) for tag in ("WindowCenter", "WindowWidth"))
        function = file.get("VOILUTFunction") or "LINEAR"
        if function == "SIGMOID":
            return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
        centre, width = (centre - 0.5, width - 1) if function == "LINEAR" else (centre, width)
        return ((values - centre) / max(width, 1e-9) + 0.5).clip(0, 1)
    if file.get("VOILUTSequence"):
        bits = file.VOILUTSequence[0].LUTDescriptor[2]
        return (pixels.apply_voi(values.round().astype(np.int64), file) / (2**bits - 1)).clip(0, 1)
    values = values.astype(np.float64)
    inside = values[stored != file.get("PixelPaddingValue")]
    least, most = (float(inside.min()), float(inside.max())) if inside.size else (0, 0)
    return ((values - least) / max(most - least, 1e-9)).clip(0, 1)


def is_deep_grey(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def grey_values(grey: Image.Image) -> NDArray[np.floating]:
    return np.nan_to_num(np.asarray(grey), posinf=0, neginf=0)


def own_white(grey: Image.Image) -> float:
    bits = getattr(grey, "tag_v2", {}).get(BITS_PER_SAMPLE, (16,))[0]
    if grey.mode != "F" and bits <= 16:
        return 2**bits - 1
    most = float(grey_values(grey).max())  # The file gives no white, so take the first usual one that fits.
    return next(level for level in (1, 255, 65535, most) if most <= level)


def _to_8_bits(grey: Image.Image, levels: tuple[float, float]) -> Image.Image:
    """`convert` would clip deeper grey to white."""
    black, white = levels
    values = grey_values(grey) - np.float32(black) if black else grey_values(grey)
    return Image.fromarray((values * (255 / (white - black))).round().clip(0, 255).astype(np.uint8))


def _on_a_background(picture: Image.Image) -> Image.Image:
    """White, unless the picture would vanish on it."""
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if picture.getchannel("A").getbbox() and np.asarray(on_white).min() >= NEARLY_WHITE:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)
    return on_white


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
    return np.asarray(fit(open_picture(encoded, size, framing), size, framing))
