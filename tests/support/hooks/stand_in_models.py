"""Models that see only colours, for tests whose subject is not the model. They need no torch and take milliseconds.

A worker uses them if STAND_INS names a folder. They log each call there, and wait while the test holds it.
"""

import ctypes
import os
import signal
import threading
import time
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from model_adapters.errors import ModelError
from model_adapters.interfaces import Box, Detection, Embedding, Logits
from model_adapters.runtime.devices import REFERENCE

RED, BLUE, GREEN, YELLOW = (200, 30, 30), (30, 60, 200), (20, 170, 40), (240, 210, 20)
COLOURS = {"ball": RED, "thing": RED, "block": BLUE, "leaf": GREEN, "sun": YELLOW}
"""What the detector finds for each phrase."""
CRASH, HANG, OUT_OF_MEMORY = 1, 2, 3
"""Marks that make a model fail. Higher ones only name an image."""
_SAME_COLOUR = 100


def marked(image, mark):
    """In one pixel, which is too little for the detector to take for an object."""
    image = image.copy()
    image.putpixel((0, 0), (mark // 256, 1, mark % 256))
    return image


def mark_of(image):
    high, flag, low = image.getpixel((0, 0))
    return high * 256 + low if flag == 1 else 0


def _note(call, mark):
    with Path(os.environ["STAND_INS"], "calls").open("a") as file:
        print(call, mark, os.getpid(), threading.current_thread().name, file=file)


def _step(call, mark, pause):
    _note(call, mark)
    while Path(os.environ["STAND_INS"], f"hold-{call}-{mark}").exists():
        try:
            pause()
        except BaseException:
            _note(f"{call}-dropped", mark)
            raise
        time.sleep(0.005)
    if mark == CRASH:
        os.kill(os.getpid(), signal.SIGKILL)
    if mark == HANG:
        ctypes.CDLL(None).sleep(600)
    if mark == OUT_OF_MEMORY:
        raise ModelError("cuda ran out of memory.")


def _likeness(pixels, colour):
    return (_SAME_COLOUR - np.linalg.norm(pixels - np.float32(colour), axis=-1)) / 10


class StandIn:
    """A segmenter, a tracker and a detector in one."""

    placement, default_threshold = REFERENCE, 0.5

    def __init__(self, name, pause):
        self.name, self._pause = name, pause

    def embed(self, image):
        _step("embed", mark_of(image), self._pause)
        as_large_as_sams = np.empty(16 << 20, np.uint8)
        return Embedding((np.asarray(image.resize((256, 256)), np.float32), as_large_as_sams))

    def decode(self, embedding, prompt, previous=None):
        row, column = self._cell(prompt)
        grid = _likeness(embedding.tensors[0], embedding.tensors[0][row, column])
        _, pieces = cv2.connectedComponents((grid > 0).astype(np.uint8))
        return Logits(np.where((pieces == pieces[row, column]) | (grid <= 0), grid, -grid), 0.9)

    def start(self, frame, box):
        return frame.tensors[0][self._cell(box)]

    def step(self, frame, colour):
        grid = _likeness(frame.tensors[0], colour)
        return Logits(grid, 0.9) if (grid > 0).any() else None

    def save(self, frame, file):
        np.save(file, frame.tensors[0])

    def restore(self, file):
        return Embedding((np.load(file),))

    def detect(self, image, phrases, threshold):
        _step("detect", mark_of(image), self._pause)
        pixels, found = np.asarray(image.resize((128, 128)), np.float32), []
        for index, phrase in enumerate(phrases):
            if phrase in COLOURS and threshold <= 0.9:
                alike = (_likeness(pixels, COLOURS[phrase]) > 0).astype(np.uint8)
                for left, top, width, height, _ in (cv2.connectedComponentsWithStats(alike)[2][1:] / 128).tolist():
                    found.append(Detection(Box(left, top, left + width, top + height), index, 0.9))
        return found

    def _cell(self, prompt):
        if isinstance(prompt, Box):
            x, y = (prompt.left + prompt.right) / 2, (prompt.top + prompt.bottom) / 2
        else:
            x, y = next((point.x, point.y) for point in prompt if point.positive)
        return min(int(y * 256), 255), min(int(x * 256), 255)


class Loader:
    def __init__(self, pause):
        self._pause = pause

    def download(self, name):
        _step("download", Path(name).name, lambda: None)

    def segmenter(self, name, *_):
        return StandIn(name, self._pause)

    detector = tracker = segmenter


def install():
    from backend.media import images, video
    from backend.worker import media_cache, models

    models.Models._loader = cached_property(lambda self: Loader(self._process.resources.model_thread.pause))
    models.Models._loader.__set_name__(models.Models, "_loader")
    # Work that a test holds must not take the cores from the workers of other tests.
    models.private_folder = lambda: Path(os.environ["STAND_INS"])
    media_cache.RECHECK_AFTER_S = float(os.environ.get("RECHECK_AFTER_S", media_cache.RECHECK_AFTER_S))
    if os.environ.get("NOTE_CODECS"):
        from backend.label_studio.editor import rle

        for owner, name in ((images, "decode_any_image"), (video.Frame, "image"), (rle, "encode")):
            setattr(owner, name, _noting(name, getattr(owner, name)))


def _noting(name, function):
    def noted(*arguments):
        _note(name, 0)
        return function(*arguments)

    return noted
