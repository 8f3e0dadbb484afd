"""The run-length format of Label Studio's brush: a bit stream over the image's RGBA bytes."""

import numpy as np

from backend.errors import InputError
from model_adapters.masks import Mask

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

    def read(position: int, count: int) -> int:
        if position + count > bit_count:
            raise InputError("A brush region is cut short. Draw it again.")
        window = int.from_bytes(data[position >> 3 : (position >> 3) + _WINDOW_BYTES])
        return window >> (8 * _WINDOW_BYTES - (position & 7) - count) & ((1 << count) - 1)

    total, word_bits = read(0, 32), read(32, 5) + 1
    widths = [read(position, 4) + 1 for position in (37, 41, 45, 49)]
    if total != size_wh[0] * size_wh[1] * _CHANNELS:
        raise InputError(f"A brush region does not fit its {size_wh[0]}x{size_wh[1]} image. Draw it again.")

    edges, is_inside, filled, position = [], False, 0, _HEADER_BITS
    while filled < total:
        is_run, width_choice = divmod(read(position, 3), 4)
        length = read(position + 3, widths[width_choice]) + 1
        position += 3 + widths[width_choice]
        # A run is one word that stands for `length` values. Any other block has a word for each value.
        word_count, values_per_word = (1, length) if is_run else (length, 1)
        for _ in range(word_count):
            first_pixel, filled = filled // _CHANNELS, filled + values_per_word
            covers_an_alpha = filled // _CHANNELS > first_pixel
            if (read(position, word_bits) > 127) != is_inside and covers_an_alpha:
                edges.append(first_pixel)
                is_inside = not is_inside
            position += word_bits
    pixel_count = total // _CHANNELS
    if is_inside:
        edges.append(pixel_count)
    return Mask.from_edges(np.array(edges, np.intp).clip(max=pixel_count), size_wh)
