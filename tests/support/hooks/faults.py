"""Makes the real segmenter misbehave on images whose corner has a marked colour."""

import ctypes
import os
import signal
import time
from functools import cached_property

CRASH, HANG, OUT_OF_MEMORY, SLOW = (1, 2, 3), (4, 5, 6), (7, 8, 9), (10, 11, 12)


def marked(image, colour):
    image = image.copy()
    image.paste(colour, (0, 0, 20, 20))
    return image


def install():
    from backend.worker.models import Models

    load = Models.segmenter.func

    def segmenter(models):
        real = load(models)
        embed, encode = real.embed, real.encode

        def faulty_embed(image):
            mark = image.getpixel((0, 0))
            if mark in (CRASH, HANG, SLOW):
                print(f"fault {mark} in process {os.getpid()}", flush=True)
            if mark == CRASH:
                os.kill(os.getpid(), signal.SIGKILL)
            if mark == HANG:
                ctypes.CDLL(None).sleep(600)
            if mark == SLOW:
                time.sleep(1)
            real.encode = _out_of_memory if mark == OUT_OF_MEMORY else encode
            return embed(image)

        real.embed = faulty_embed
        return real

    Models.segmenter = cached_property(segmenter)
    Models.segmenter.__set_name__(Models, "segmenter")


def _out_of_memory(_):
    import torch

    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
