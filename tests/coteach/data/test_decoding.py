import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coteach.data.decoding import DecodeError, decode
from tests.support import REPOSITORY, encode, picture


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "BMP", (255, 255, 255)),
        (Image.new("RGB", (8, 8), (204, 51, 0)).convert("P"), "GIF", (204, 51, 0)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", (0, 255, 255)),
        (Image.new("I;16", (8, 8), 32896), "PNG", (128, 128, 128)),
        (Image.new("I;16", (8, 8), 32896), "TIFF", (128, 128, 128)),
        (Image.new("I;16", (8, 8), 32896), "PPM", (128, 128, 128)),
        (Image.new("I", (8, 8), 200), "TIFF", (200, 200, 200)),
        (Image.new("F", (8, 8), 0.4), "TIFF", (102, 102, 102)),
        (Image.new("F", (8, 8), 32896), "TIFF", (128, 128, 128)),
        (Image.new("RGB", (8, 8), (10, 120, 240)), "WEBP", (10, 120, 240)),
    ],
)
def test_every_mode_gives_the_colour_that_a_person_sees(image, format, colour):
    assert np.abs(decode(encode(image, format), 4).astype(int) - colour).max() <= 2


def test_exif_rotation_is_applied():
    pixels, exif = np.arange(48, dtype=np.uint8).reshape(4, 4, 3), Image.Exif()
    exif[0x0112] = 6  # Show turned a quarter clockwise.
    assert np.array_equal(decode(encode(pixels, exif=exif), 4), np.rot90(pixels, -1))


def test_a_broken_exif_tag_spoils_neither_the_picture_nor_its_rotation():
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    turn, text_for_a_number = struct.pack("<HHII", 0x0112, 3, 1, 6), struct.pack("<HHI4s", 0x011A, 2, 2, b"x")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turn + text_for_a_number + bytes(4)
    assert np.array_equal(decode(encode(pixels, exif=exif), 4), np.rot90(pixels, -1))


def test_a_wide_picture_is_cropped_to_its_centre():
    pixels = np.zeros((8, 40, 3))
    pixels[:, 10:30] = 200
    assert (decode(encode(pixels), 4) == 200).all()


@pytest.mark.parametrize(
    ("encoded", "reason"),
    [(b"", "empty"), (b"<html>404</html>", "not an image"), (picture()[:200], "damaged")],
)
def test_unreadable_bytes_say_why(encoded, reason):
    with pytest.raises(DecodeError, match=reason):
        decode(encoded, 4)


@given(st.sampled_from(["PNG", "JPEG", "BMP", "WEBP"]), st.integers(0, 9999), st.binary(max_size=4))
def test_damage_gives_pixels_or_a_decode_error(format, position, junk):
    encoded = encode(np.arange(192).reshape(8, 8, 3), format)
    position %= len(encoded)
    try:
        pixels = decode(encoded[:position] + junk + encoded[position + 2 :], 5)
    except DecodeError as error:
        assert str(error)
    else:
        assert (pixels.shape, pixels.dtype) == ((5, 5, 3), np.uint8)


def test_a_large_rotated_jpeg_gives_the_same_square_as_its_lossless_copy():
    blobs = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))
    photo, exif = blobs.resize((1800, 1200), Image.Resampling.BICUBIC), Image.Exif()
    exif[0x0112] = 6
    lossy, lossless = (
        decode(encode(photo, format, exif=exif), 64).astype(int) for format in ("JPEG", "TIFF")
    )
    assert np.abs(lossy - lossless).mean() < 1.5


def test_the_oldest_pillow_allowed_reads_avif():
    assert '"pillow>=11.3"' in (REPOSITORY / "pyproject.toml").read_text()  # Its wheels have it from then on.
    assert np.abs(decode(encode(np.full((8, 8, 3), 100), "AVIF"), 8).astype(int) - 100).max() <= 2
