"""Remove EXIF, GPS and DICOM metadata from photos before they leave the home."""

import re
from collections.abc import Iterator

from PIL import Image

from annotator.imaging import dicom
from annotator.imaging.image_io import (
    decode_image,
    encode_image,
    get_orientation,
    get_srgb_transform,
    open_image,
)

_JPEG_FORMATS = ("JPEG", "MPO")  # MPO: a JPEG with further images appended, as phones write
_END_OF_IMAGE = 0xD9
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


def _choose_format(image: Image.Image) -> str:
    if isinstance(image, dicom.DicomImage):
        return "JPEG" if image.is_lossy else "PNG"
    return "JPEG" if image.format in (*_JPEG_FORMATS, "HEIF") else str(image.format)


def get_output_format(content: bytes) -> str:
    """Return the format that `remove_metadata` returns for `content`."""
    with open_image(content) as image:
        return _choose_format(image)


def remove_metadata(content: bytes) -> tuple[bytes, str]:
    """Return the full-size photo without metadata, and its format. HEIC becomes JPEG."""
    with open_image(content) as image:
        image_format = _choose_format(image)
        if (
            image.format in _JPEG_FORMATS
            and image.mode != "CMYK"
            and get_orientation(image) == 1
            and not get_srgb_transform(image.info.get("icc_profile"), image.mode)
            and (stripped := _strip_jpeg(content))  # decoding reports a truncated file
        ):
            return stripped, image_format
    return encode_image(decode_image(content)[0], image_format), image_format


def _iter_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the (marker, start, end) of each segment of a JPEG's first image."""
    end = 2
    while match := _MARKER_PATTERN.search(content, end):
        marker = match[0][1]
        start = match.start()
        if marker == _END_OF_IMAGE:
            yield marker, start, start + 2
            return
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if marker == 0xDA:  # a scan extends to the next marker
            next_marker = _MARKER_PATTERN.search(content, end)
            end = next_marker.start() if next_marker else len(content)
        yield marker, start, end


def find_jpeg_end(content: bytes) -> int | None:
    """Return the offset of the first image's end marker, or None if it has none."""
    offsets = (start for marker, start, _ in _iter_segments(content) if marker == _END_OF_IMAGE)
    return next(offsets, None)


def _strip_jpeg(content: bytes) -> bytes | None:
    """Return the segments needed to decode the first image, or None if it has no end marker."""
    segments = [content[:2]]
    for marker, start, end in _iter_segments(content):
        if marker == 0xE0 and content[start + 4 : start + 9] == b"JFIF\0":
            segments.append(b"\xff\xe0\x00\x10" + content[start + 4 : start + 16] + b"\0\0")
        elif marker == 0xEE and content[start + 4 : start + 9] == b"Adobe":  # the colour space
            segments.append(b"\xff\xee\x00\x0e" + content[start + 4 : start + 16])
        elif not 0xE0 <= marker <= 0xEF and marker != 0xFE:
            segments.append(content[start:end])
        if marker == _END_OF_IMAGE:
            return b"".join(segments)
    return None


def encode_for_browser(content: bytes) -> tuple[bytes, str]:
    """Return the photo without metadata in a format for browsers, and its media type."""
    with open_image(content) as image:
        image_format = image.format
    if image_format in ("BMP", "TIFF"):
        return encode_image(decode_image(content)[0], "PNG"), "image/png"
    content, image_format = remove_metadata(content)
    return content, f"image/{image_format.lower()}"
