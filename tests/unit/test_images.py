"""Every ordinary file decodes to the upright RGB picture."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from backend.errors import MediaError
from backend.media.image_files import for_browser, for_training
from backend.media.images import decode_image
from tests.support.pictures import encoded, heic, photo, stored_with_orientation


def difference(data, twin):
    image = decode_image(data, "file")
    assert image.mode == "RGB"
    assert image.size == twin.size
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


TWIN, GREY = np.array(photo("cat")), np.array(photo("cat").convert("L"))
for twin in (TWIN, GREY):  # With black and white in it, a twin needs no stretching itself.
    twin[100:102, 100:102], twin[100:102, 102:104] = 0, 255


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def scaled(values, low, high, dtype):
    return (low + values / 255 * (high - low)).astype(dtype)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("save", [imagecodecs.png_encode, tiff], ids=["PNG", "TIFF"])
@pytest.mark.parametrize("twin", [TWIN, GREY], ids=["colour", "grey"])
def test_a_16_bit_file_is_its_8_bit_twin_however_many_bits_it_uses(twin, save, bits):
    assert difference(save(scaled(twin, 0, 2**bits - 1, "u2")), Image.fromarray(twin)) < 0.5


@pytest.mark.parametrize(
    ("low", "high", "dtype", "spoilt", "value"),
    [
        (0, 1023, "u2", np.s_[7, 7], 65535),
        (0, 1023, "u2", np.s_[7, :40], np.arange(30_000, 30_040)),
        (29_000, 31_000, "u2", np.s_[:, :30], 0),
        (-400, 3000, "i2", np.s_[:5], -32768),
        (0, 1, "f4", np.s_[:4], -9999),
        (0, 1, "f4", np.s_[:, :30], np.finfo("f4").min),
        (270, 310, "f8", np.s_[:4], np.nan),
        (0, 1e-6, "f8", np.s_[:4], np.inf),
        (0, 10**7, "u4", np.s_[7, 7], 2**32 - 1),
    ],
    ids=["hot pixel", "hot pixels", "border", "signed", "no data", "lowest float", "NaN", "infinity", "32 bits"],
)
@pytest.mark.parametrize("twin", [TWIN, GREY], ids=["colour", "grey"])
def test_hot_pixels_and_no_data_leave_the_rest_of_the_picture_as_it_is(twin, low, high, dtype, spoilt, value):
    values, rest = scaled(twin, low, high, dtype), np.ones(twin.shape[:2], bool)
    values[spoilt], rest[spoilt] = np.reshape(value, (-1, 1)) if twin is TWIN else value, False

    decoded = np.asarray(decode_image(tiff(values, photometric="rgb" if twin is TWIN else None), "file"), int)

    assert np.abs(decoded - np.atleast_3d(twin))[rest].mean() < 1.5


@pytest.mark.parametrize(
    ("dtype", "fills"),
    [
        ("f4", [(np.s_[:4], -9999), (np.s_[4], -4999), (np.s_[9, 9], -3.4e38)]),
        ("u2", [(np.s_[:3], 65520), (np.s_[9, 9], 65535)]),
        ("u2", [(np.s_[5::20, 5::20], np.arange(20_000, 65_000, 2000))]),
    ],
    ids=["several kinds of no data", "saturation and a hot pixel", "many hot pixels"],
)
def test_faults_of_several_values_leave_the_rest_as_it_is_too(dtype, fills):
    values, rest = scaled(GREY, 0, 1023, dtype), np.ones(GREY.shape, bool)
    for place, value in fills:
        values[place], rest[place] = value, False
    assert np.abs(np.asarray(decode_image(tiff(values), "file"), int)[..., 0] - GREY)[rest].mean() < 0.5


def test_a_small_bright_object_on_a_dark_frame_keeps_its_shades():
    random = np.random.default_rng(0)
    values = random.normal(200, 10, (400, 400))
    values[50:60, 50:60] = random.uniform(2000, 3000, (10, 10))
    decoded = np.asarray(decode_image(tiff(values.astype("u2")), "file"))[..., 0]
    assert decoded[100:].max() < 12
    assert decoded[50:60, 50:60].std() > 15


def test_a_flat_object_against_a_plain_sky_keeps_its_colour():
    twin = np.random.default_rng(0).integers(198, 203, (200, 200, 3), "u1")
    twin[50:55, 50:55] = (120, 80, 20)
    values = twin.astype("u2") * 256 + np.where(twin > 190, np.arange(200, dtype="u2")[:, None], 0).astype("u2")
    assert difference(imagecodecs.png_encode(values), Image.fromarray(twin)) == 0


def test_five_bands_saved_without_a_hint_are_one_picture():
    assert difference(tiff(np.dstack([TWIN, GREY, GREY])), Image.fromarray(TWIN)) == 0


def test_16_bit_cmyk_is_read():
    inks = np.asarray(photo("cat").convert("CMYK"), "u2") * 257
    assert difference(tiff(inks, photometric="separated"), photo("cat")) == 0


@given(st.integers(8, 250), st.integers(0, 255))
def test_a_tiff_with_a_damaged_header_is_read_or_refused_in_our_own_words(place, value):
    data = bytearray(tiff(scaled(TWIN[:20, :20], 0, 1023, "u2"), compression="zlib", predictor=True))
    data[place] = value
    try:
        assert decode_image(bytes(data), "a.tif").mode == "RGB"
    except MediaError as error:
        assert str(error).startswith("a.tif ")


def test_no_data_may_cover_most_of_the_picture():
    values = np.pad(scaled(GREY, 5, 6, "f4"), 400, constant_values=-9999)
    assert np.array_equal(np.asarray(decode_image(tiff(values), "file"))[400:-400, 400:-400, 0], GREY)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_five_bands_give_their_first_three(dtype, layout):
    bands = np.dstack([TWIN, 255 - GREY, GREY * 0]).astype(dtype)
    bands = np.moveaxis(bands, -1, 0) if layout == "separate" else bands
    data = tiff(bands, photometric="minisblack", planarconfig=layout, compression="lzw", tile=(64, 64))
    assert difference(data, Image.fromarray(TWIN)) == 0


def test_a_deep_tiff_is_turned_upright_and_may_count_from_white():
    data = tiff(np.rot90(1023 - scaled(GREY, 0, 1023, "u2")), photometric="miniswhite", extratags=[(274, "H", 1, 6)])
    assert difference(data, Image.fromarray(GREY)) < 0.5


def test_a_deep_tiff_that_is_no_picture_is_refused_with_the_cause():
    with pytest.raises(MediaError, match="not real numbers"):
        decode_image(tiff(GREY.astype("c8")), "file")


@pytest.mark.parametrize("save", [imagecodecs.png_encode, tiff], ids=["PNG", "TIFF"])
def test_a_deep_file_that_is_cut_short_is_refused(save):
    with pytest.raises(MediaError, match="cut short"):
        decode_image(save(scaled(TWIN, 0, 1023, "u2"))[:50_000], "file")


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
@pytest.mark.parametrize("missing", [1, 2])
def test_a_jpeg_without_its_end_marker_is_the_whole_picture(options, missing):
    data = encoded(photo("cat"), "JPEG", **options)
    assert difference(data[:-missing], decode_image(data, "file")) == 0


@given(st.integers(30, 10_000))
def test_a_jpeg_that_lacks_pixels_is_refused(missing):
    with pytest.raises(MediaError, match="cut short"):
        decode_image(encoded(photo("cat"), "JPEG")[:-missing], "file")


def test_heic_in_a_task_is_named():
    with pytest.raises(MediaError, match=r"a\.jpg is a HEIC file.*samdino import"):
        decode_image(heic(photo("cat")), "a.jpg")


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_local_heic_file_becomes_an_upright_jpeg(orientation):
    file = for_browser(heic(photo("cat"), orientation), "a.heic")
    assert file.suffix == ".jpg"
    assert difference(file.data, photo("cat")) < 5


def transparent():
    image = photo("cat")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


@pytest.mark.parametrize(
    "data",
    [
        *(stored_with_orientation(photo("cat"), n, kind) for n in (3, 6) for kind in ("JPEG", "PNG", "WEBP", "TIFF")),
        encoded(photo("cat"), "JPEG")[:-2],
        encoded(transparent()),
        encoded(photo("cat"), "AVIF"),
        imagecodecs.png_encode(scaled(TWIN, 0, 1023, "u2")),
    ],
    ids=range(12),
)
def test_a_file_for_training_holds_the_labelled_picture_for_any_reader(data):
    labelled, file = np.asarray(decode_image(data, "file"), int), for_training(data, "file")
    stored = Image.open(io.BytesIO(file.data))
    by_opencv = cv2.imdecode(np.frombuffer(file.data, "u1"), cv2.IMREAD_COLOR_RGB)

    assert file.size_wh == labelled.shape[1::-1]
    for read in (stored.convert("RGB"), ImageOps.exif_transpose(stored).convert("RGB"), by_opencv):
        assert np.abs(np.asarray(read) - labelled).mean() < 1.5


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("L", "PNG"), ("RGBA", "PNG"), ("RGB", "WEBP")])
def test_an_ordinary_file_is_kept_byte_for_byte(mode, kind):
    data = encoded(photo("cat").convert(mode), kind)
    assert for_training(data, "file").data == data
    assert for_browser(data, "file").data == data
