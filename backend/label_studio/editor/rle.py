"""The run-length format of Label Studio's brush: a bit stream over the image's RGBA bytes."""

import numpy as np

from backend.errors import InputError
from model_adapters.geometry.masks import Mask

_CHANNELS = 4
_LENGTH_WIDTHS = (3, 4, 8, 16)
_LONGEST_RUN = 1 << 16
_BLOCK_BITS = 27  # A run flag, two bits that choose the widest length field, 16 bits of length, and the byte.
_HEADER_BITS = 53  # The number of values, the size of a word, and the four widths of a length field.
_WINDOW_BYTES = 5  # Enough for a field of 32 bits, wherever in a byte it starts.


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
    """Read any valid stream, such as the editor's. A pixel is inside if it is at least half opaque.

    Like `encode`, it costs time by the number of runs.
    """
    data, bit_count = bytes(encoded) + bytes(_WINDOW_BYTES), 8 * len(encoded)
    if bit_count < _HEADER_BITS:
        raise _cut_short()
    header = f"{int.from_bytes(data[:7]):056b}"
    total, word_bits = int(header[:32], 2), int(header[32:37], 2) + 1
    widths = [int(header[start : start + 4], 2) + 1 for start in range(37, _HEADER_BITS, 4)]
    if total != size_wh[0] * size_wh[1] * _CHANNELS or word_bits != 8:
        raise InputError(f"A brush region does not fit its {size_wh[0]}x{size_wh[1]} image. Draw it again.")

    # The loop only walks from block to block, which cannot be done in bulk. Of each value, the top bit is enough.
    lengths, top_bits, left, position = [], [], total, _HEADER_BITS
    while left > 0 and position < bit_count:
        # 32 bits from the start of the block: its run flag, two bits that choose a width, its length and a value.
        block = int.from_bytes(data[position >> 3 : (position >> 3) + _WINDOW_BYTES]) >> (8 - (position & 7))
        width = widths[block >> 29 & 3]
        length = (block >> (29 - width) & (1 << width) - 1) + 1
        position += 3 + width
        left -= length
        if block >> 31 & 1:
            lengths.append(length)
            top_bits.append(block >> (28 - width) & 1)
            position += 8
        else:  # Not a run: each value is written out.
            lengths += [1] * length
            top_bits += [byte >> (7 - (position & 7)) & 1 for byte in data[position >> 3 : (position >> 3) + length]]
            position += 8 * length
    if left > 0 or position > bit_count:
        raise _cut_short()

    # Alpha is a pixel's last value, so a stretch of values decides the pixels that end within it.
    ends = np.minimum(np.cumsum(lengths), total) // _CHANNELS
    decides = np.diff(ends, prepend=0) > 0
    starts = np.concatenate([[0], ends[decides]])
    changes = np.diff(np.array(top_bits)[decides], prepend=0, append=0) != 0
    return Mask.from_edges(starts[changes], size_wh)


def _cut_short() -> InputError:
    return InputError("A brush region is cut short. Draw it again.")
