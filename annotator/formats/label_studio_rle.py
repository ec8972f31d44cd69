"""Label Studio's brush encoding: run lengths of an RGBA image, as a stream of bits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from annotator.formats.errors import InvalidShapeError, ShapeFault

_MAX_BLOCK_LENGTH = 1 << 16  # values in one block
_FIELD_WIDTHS = (
    "00111" + "0010" + "0011" + "0111" + "1111"
)  # 8-bit values; lengths of 3, 4, 8, 16 bits
_HEADER_BITS = 32 + len(_FIELD_WIDTHS)
_DAMAGED_REASON = "a brush region's encoding is damaged"


def encode_mask(mask: NDArray[np.bool_]) -> list[int]:
    """Return the bytes that encode `mask`, shape (height, width), as integers."""
    flat = mask.ravel()
    starts = np.concatenate([[0], _find_transitions(flat)])
    lengths = 4 * np.diff(starts, append=len(flat))
    block_counts = -(-lengths // _MAX_BLOCK_LENGTH)
    block_lengths = np.full(block_counts.sum(), _MAX_BLOCK_LENGTH)
    block_lengths[block_counts.cumsum() - 1] = lengths - (block_counts - 1) * _MAX_BLOCK_LENGTH
    # A repeat flag, the widest length field, the length less one, the value: 27 bits.
    words = 7 << 24 | (block_lengths - 1) << 8 | np.repeat(flat[starts], block_counts) * 255
    bits = np.unpackbits(words.astype(">u4").view(np.uint8)).reshape(-1, 32)[:, 5:]
    header = np.frombuffer(f"{4 * len(flat):032b}{_FIELD_WIDTHS}".encode(), np.uint8) & 1
    return np.packbits(np.concatenate([header, bits.ravel()])).tolist()


def _find_transitions(flat: NDArray[np.bool_]) -> np.ndarray:
    """Return the indices at which `flat` changes. Works in chunks that fit the CPU cache."""
    chunk_size = 1 << 18
    chunks = (
        (start, flat[start : start + chunk_size + 1]) for start in range(0, len(flat), chunk_size)
    )
    return np.concatenate(
        [np.flatnonzero(chunk[1:] != chunk[:-1]) + (start + 1) for start, chunk in chunks]
    )


def decode_mask(rle: Sequence[int], size: tuple[int, int]) -> NDArray[np.bool_]:
    """Return the mask of a photo whose (width, height) is `size`.

    Brush strokes have soft edges, so a pixel is set if its alpha is at least half.
    """
    value_count = 4 * size[0] * size[1]
    try:
        if len(rle) > 4 * value_count + 64:
            raise InvalidShapeError(ShapeFault.CORRUPT_RLE, _DAMAGED_REASON)
        bits = (np.unpackbits(np.frombuffer(bytes(rle), np.uint8)) | 48).tobytes()
        if int(bits[:32], 2) != value_count:
            raise InvalidShapeError(
                ShapeFault.RLE_SIZE, f"a brush region is not {size[0]}×{size[1]} pixels, as it says"
            )
        values, lengths = _decode_blocks(bits, value_count)
    except (ValueError, TypeError) as error:
        raise InvalidShapeError(ShapeFault.CORRUPT_RLE, _DAMAGED_REASON) from error
    pixel_counts = np.diff(
        np.cumsum(lengths).clip(max=value_count) // 4, prepend=0
    )  # alpha is every fourth
    return np.repeat(np.array(values) >= 128, pixel_counts).reshape(size[::-1])


def _decode_blocks(bits: bytes, value_count: int) -> tuple[list[int], list[int]]:
    value_width = int(bits[32:37], 2) + 1
    widths = [int(bits[start : start + 4], 2) + 1 for start in range(37, _HEADER_BITS, 4)]
    values, lengths = [], []
    bit_offset = _HEADER_BITS
    decoded_count = 0
    while decoded_count < value_count:
        is_repeat, width_index = divmod(int(bits[bit_offset : bit_offset + 3], 2), 4)
        start = bit_offset + 3 + widths[width_index]
        length = int(bits[bit_offset + 3 : start], 2) + 1
        bit_offset = start + value_width * (1 if is_repeat else length)
        if bit_offset > len(bits):
            raise InvalidShapeError(ShapeFault.CORRUPT_RLE, _DAMAGED_REASON)
        if is_repeat:
            values.append(int(bits[start:bit_offset], 2))
            lengths.append(length)
        else:
            values += [
                int(bits[offset : offset + value_width], 2)
                for offset in range(start, bit_offset, value_width)
            ]
            lengths += [1] * length
        decoded_count += length
    return values, lengths
