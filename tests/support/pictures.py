"""Photos, drawn scenes whose true masks are known, and clips."""

import base64
import io
import tempfile
from fractions import Fraction

import av
import numpy as np
import pillow_heif
from PIL import Image, ImageDraw

from backend.media.video import Video
from tests.support.processes import ROOT

PHOTOS = ROOT / "backend/cli/photos"


def photo(name):
    return Image.open(PHOTOS / f"{name}.jpg").convert("RGB")


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def heic(upright, orientation=1):
    """As a phone writes it: with orientation 6 it is stored on its side."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = upright.transpose(Image.Transpose.ROTATE_90) if orientation == 6 else upright
    pillow_heif.encode("RGB", stored.size, stored.tobytes(), file := io.BytesIO(), exif=exif.tobytes(), quality=90)
    return file.getvalue()


def data_uri(image):
    return f"data:image/png;base64,{base64.b64encode(encoded(image)).decode()}"


def disc(size_wh=(600, 400), centre=(0.5, 0.5), radius_px=70, shade=0):
    """A red disc on a grey gradient, and its mask. Each shade makes another file."""
    x, y = centre[0] * size_wh[0], centre[1] * size_wh[1]
    mask = Image.new("1", size_wh)
    ImageDraw.Draw(mask).ellipse((x - radius_px, y - radius_px, x + radius_px, y + radius_px), 1)
    image = Image.linear_gradient("L").resize(size_wh).point(lambda grey: 230 - grey // 4).convert("RGB")
    image.paste((200, 30 + shade % 50, 30 + shade // 50), mask=mask)
    return image, np.array(mask)


def clip(images, kind="mp4", rate=10, times_s=None, rotation=0):
    """Encode the images. With `times_s` the rate varies; with `rotation` a player turns them anticlockwise."""
    file = io.BytesIO()
    with av.open(file, "w", kind, options={}) as container:
        stream = container.add_stream(
            "libx264" if kind == "mp4" else "libvpx-vp9", Fraction(rate), options={"crf": "18", "g": "12"}
        )
        stream.width, stream.height, stream.pix_fmt = *images[0].size, "yuv420p"
        if times_s:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            if times_s:
                frame.pts, frame.time_base = round(times_s[index] * 1000), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def video(data):
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.flush()
    return Video(file, "clip")


def numbered(number, size_wh=(256, 128)):
    """A frame that shows its number in binary, as eight bars in its upper half."""
    image = Image.new("RGB", size_wh, (128, 128, 128))
    for bit in range(8):
        image.paste(
            "white" if number >> bit & 1 else "black",
            (bit * size_wh[0] // 8, 0, (bit + 1) * size_wh[0] // 8, size_wh[1] // 2),
        )
    return image


def number_on(image):
    grey = image.convert("L")
    return sum((grey.getpixel(((2 * bit + 1) * grey.width // 16, grey.height // 4)) > 128) << bit for bit in range(8))


def stored_with_orientation(upright, orientation, kind="JPEG"):
    """The file that a camera held that way would write."""
    turn = Image.Transpose
    undo = {
        2: turn.FLIP_LEFT_RIGHT,
        3: turn.ROTATE_180,
        4: turn.FLIP_TOP_BOTTOM,
        5: turn.TRANSPOSE,
        6: turn.ROTATE_90,
        7: turn.TRANSVERSE,
        8: turn.ROTATE_270,
    }
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(upright.transpose(undo[orientation]) if orientation > 1 else upright, kind, exif=exif)


def shown_box(sequence, frame):
    """Left, top, right and bottom in percent, as the editor interpolates them. None if the box is hidden."""
    before = [keyframe for keyframe in sequence if keyframe["frame"] <= frame]
    if not before or (not before[-1]["enabled"] and before[-1]["frame"] < frame):
        return None
    frames = [keyframe["frame"] for keyframe in sequence]
    x, y, width, height = (
        np.interp(frame, frames, [keyframe[key] for keyframe in sequence]) for key in ("x", "y", "width", "height")
    )
    return np.array([x, y, x + width, y + height])


def rolling(count, red_hidden=()):
    """Frames in which a red ball moves right and a blue block left, and their boxes in percent (None if hidden)."""
    frames, boxes = [], {"red": [], "blue": []}
    for number in range(1, count + 1):
        frame = photo("coffee").crop((480, 0, 600, 80)).resize((480, 320)).convert("L").convert("RGB")
        red, blue = (
            np.array([30, 30, 130, 130]) + (14 * number, 0) * 2,
            np.array([350, 200, 440, 290]) - (12 * number, 0) * 2,
        )
        if number not in red_hidden:
            ImageDraw.Draw(frame).ellipse(red.tolist(), (215, 25, 30))
        ImageDraw.Draw(frame).rectangle(blue.tolist(), (30, 60, 200))
        frames.append(frame)
        boxes["red"].append(None if number in red_hidden else red / ((4.8, 3.2) * 2))
        boxes["blue"].append(blue / ((4.8, 3.2) * 2))
    return frames, boxes
