"""The run-length format of Label Studio's brush: a bit stream over the image's RGBA bytes."""

import numpy as np

from backend.errors import InputError
from model_adapters.masks import Mask

_CHANNELS = 4
_LENGTH_WIDTHS = (3, 4, 8, 16)
_LONGEST_RUN = 1 << 16
_BLOCK_BITS = 27  # A run flag, two bits that choose the widest length field, 16 bits of length, and the byte.


def encode(mask: Mask) -> list[int]:
    """Costs time by the number of runs, not of pixels."""
    lengths = mask.run_lengths() * _CHANNELS
    blocks_per_run = -(-lengths // _LONGEST_RUN)
    sizes = np.full(blocks_per_run.sum(), _LONGEST_RUN)
    sizes[np.cumsum(blocks_per_run)[lengths > 0] - 1] = (lengths[lengths > 0] - 1) % _LONGEST_RUN + 1
    values = np.repeat(np.arange(len(lengths)) % 2 * 255, blocks_per_run)
    blocks = (0b111 << 24 | (sizes - 1) << 8 | values).astype(">u4")
    block_bits = np.unpackbits(blocks.view(np.uint8)).reshape(-1, 32)[:, -_BLOCK_BITS:]

    header = f"{lengths.sum():032b}{8 - 1:05b}" + "".join(f"{width - 1:04b}" for width in _LENGTH_WIDTHS)
    encoded: list[int] = np.packbits(np.concatenate([np.array(list(header), np.uint8), block_bits.ravel()])).tolist()
    return encoded


def decode(encoded: list[int], size_wh: tuple[int, int]) -> Mask:
    """Read any valid stream, such as the editor's. A pixel is inside if it is at least half opaque."""
    data, position = bytes(encoded) + bytes(8), 0

    def read(count: int) -> int:
        nonlocal position
        start, position = position, position + count
        if position > 8 * len(encoded):
            raise InputError("A brush region is cut short. Draw it again.")
        return int.from_bytes(data[start >> 3 : (start >> 3) + 8]) >> (64 - (start & 7) - count) & ((1 << count) - 1)

    total, word_bits, widths = read(32), read(5) + 1, [read(4) + 1 for _ in _LENGTH_WIDTHS]
    if total != size_wh[0] * size_wh[1] * _CHANNELS:
        raise InputError(f"A brush region does not fit its {size_wh[0]}x{size_wh[1]} image. Draw it again.")
    values, filled = np.zeros(total + _LONGEST_RUN, bool), 0
    while filled < total:
        is_run, length = read(1), read(widths[read(2)]) + 1
        values[filled : filled + length] = (
            read(word_bits) > 127 if is_run else [read(word_bits) > 127 for _ in range(length)]
        )
        filled += length
    return Mask.from_array(values[_CHANNELS - 1 : total : _CHANNELS].reshape(size_wh[::-1]))
