"""Every ordinary file decodes to the upright RGB picture."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from backend.errors import MediaError
from backend.label_studio.images import decode_image
from tests.support.pictures import encoded, photo, stored_with_orientation


def difference(data, twin):
    image = decode_image(data, "file")
    assert (image.mode, image.size) == ("RGB", twin.size)
    return np.abs(np.asarray(image, float) - np.asarray(twin.convert("RGB"))).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(kind, orientation):
    upright = photo("cat").reduce(2)
    assert difference(stored_with_orientation(upright, orientation, kind), upright) < 5


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("CMYK", "JPEG"),
        ("L", "JPEG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("RGB", "WEBP"),
        ("RGBA", "WEBP"),
        ("RGBA", "AVIF"),
        ("P", "GIF"),
        ("RGB", "BMP"),
        ("CMYK", "TIFF"),
        ("1", "PNG"),
    ],
)
def test_each_mode_and_format_gives_its_rgb_twin(mode, kind):
    image = photo("cat").convert(mode)
    assert difference(encoded(image, kind), image) < 5


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_16_bit_images_keep_their_shades(kind, dtype):
    grey = photo("cat").convert("L")
    assert difference(encoded(Image.fromarray((np.asarray(grey, int) * 257).astype(dtype)), kind), grey) == 0


def test_a_sensor_image_that_fills_few_bits_is_stretched():
    ramp = Image.linear_gradient("L")
    assert difference(encoded(Image.fromarray((np.asarray(ramp, int) * 2 + 291).astype("u2")), "TIFF"), ramp) < 1


def test_what_is_hidden_behind_transparency_is_not_seen():
    image = photo("cat")
    image.putalpha(0)
    assert difference(encoded(image), Image.new("RGB", image.size, "white")) == 0


def test_an_animation_gives_its_first_frame():
    first, second = Image.new("RGB", (9, 9), "red"), Image.new("RGB", (9, 9), "blue")
    assert difference(encoded(first, "GIF", save_all=True, append_images=[second]), first) == 0


def test_broken_exif_does_not_lose_the_picture():
    assert difference(encoded(photo("cat"), "JPEG", exif=b"Exif\0\0nonsense"), photo("cat")) < 5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an image"),
        (b"<html>Please log in</html>", "not an image"),
        (encoded(photo("cat"), "JPEG")[:4000], "cut short"),
        (encoded(photo("cat"), "EPS"), "not an image"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_named_with_the_cause(data, cause):
    with pytest.raises(MediaError, match=f"cat.jpg is .*{cause}"):
        decode_image(data, "cat.jpg")


def test_100_megapixels_pass():
    assert decode_image(encoded(Image.new("1", (10_000, 10_000))), "file").size == (10_000, 10_000)


def test_a_picture_past_the_limit_is_refused_from_its_header():
    png = bytearray(encoded(Image.new("RGB", (1, 1))))
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(MediaError, match="over 150 MP"):
        decode_image(bytes(png), "file")
