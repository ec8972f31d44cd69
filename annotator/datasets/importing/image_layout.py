"""Detect the pages, channels and bits of an image file that decoding would drop."""

import io
import logging
from dataclasses import dataclass
from math import isclose

import numpy as np
import tifffile
from PIL import Image

from annotator.formats.errors import MalformedFileError, UnsupportedFeatureError
from annotator.imaging import image_io
from annotator.utils.errors import FileFormatError

_MAX_PAGES = 1000  # that are inspected
_MIN_USED_BITS = 15  # of 16; with fewer, no pixel reaches a quarter of full brightness
_COLOUR_CHANNELS: dict[int, int] = {  # where there are not three
    tifffile.PHOTOMETRIC.MINISBLACK: 1,
    tifffile.PHOTOMETRIC.MINISWHITE: 1,
    tifffile.PHOTOMETRIC.SEPARATED: 4,
}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs every malformed tag


class MultipleFramesError(FileFormatError):
    """The file has several pages or frames, of which only one would be read."""

    def __init__(
        self, frame_count: int, noun: str, advice: str = "save each as a file of its own"
    ) -> None:
        super().__init__(f"it has {frame_count} {noun}; {advice}")
        self.frame_count, self.noun = frame_count, noun


class BitDepthError(FileFormatError):
    """The file's samples cannot be reduced to 8 bits by taking the high byte."""

    def __init__(self, used_bits: int, stored_bits: int) -> None:
        super().__init__(
            f"it holds {used_bits}-bit values in {stored_bits}-bit samples, so its scale is "
            "unknown; save it with 8 bits a channel"
        )
        self.used_bits, self.stored_bits = used_bits, stored_bits


@dataclass(frozen=True)
class ImageLayout:
    bit_depth: int = 8
    extra_channel_count: int = 0  # neither colour nor transparency
    extra_image_count: int = 0  # beside the main image, and not marked as its thumbnails


def read_layout(content: bytes) -> ImageLayout:
    """Raises `MultipleFramesError` for a file that has no single main image."""
    if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return _read_tiff_layout(content)  # first, as Pillow cannot open most multichannel TIFFs
    with image_io.open_image(content) as image:
        frame_count = getattr(image, "n_frames", 1)
        if image.format == "MPO":
            # Phones append thumbnails, gain maps and depth maps, which have other types.
            types = [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002][1:]]  # type: ignore[attr-defined]
            return ImageLayout(
                extra_image_count=sum(image_type.startswith("Multi-Frame") for image_type in types)
            )
        if image.format == "HEIF":
            if image.custom_mimetype.endswith("-sequence"):  # type: ignore[attr-defined]
                raise UnsupportedFeatureError(
                    "HEIC sequence", "it is a HEIC sequence; save one frame as a photo"
                )
            return ImageLayout(image.info["bit_depth"], extra_image_count=frame_count - 1)
        if frame_count > 1:
            raise MultipleFramesError(frame_count, "frames")
        return ImageLayout(image_io.get_png_bit_depth(content) if image.format == "PNG" else 8)


def _read_tiff_layout(content: bytes) -> ImageLayout:
    try:
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            first_page, *other_pages = (page.aspage() for page in tiff.pages[:_MAX_PAGES])
            # ImageJ may describe a whole stack in one page's header.
            stack_size = int((tiff.imagej_metadata or {}).get("images", 1))
            other_pages = [page for page in other_pages if not page.is_reduced]
            smaller_count = sum(_is_downscaled(page, first_page) for page in other_pages)
            colour_count = _COLOUR_CHANNELS.get(first_page.photometric, 3)
            has_alpha = any(first_page.extrasamples)  # 0 is "unspecified"
            extra_count = max(first_page.samplesperpixel - colour_count - has_alpha, 0)
            bit_depth = int(np.max(first_page.bitspersample))
    except Exception as error:  # tifffile raises a dozen kinds of error on a damaged header
        raise MalformedFileError("TIFF", f"the image is damaged ({error})") from error
    if first_page.is_reduced and first_page.subifds:
        raise UnsupportedFeatureError(
            "leading thumbnail",
            "its first page is only a thumbnail; save the photo as a plain TIFF",
        )
    if (page_count := max(1 + len(other_pages) - smaller_count, stack_size)) > 1:
        raise MultipleFramesError(page_count, "pages")
    if extra_count and colour_count == 1:
        raise UnsupportedFeatureError(
            "extra channels",
            f"it has {first_page.samplesperpixel} channels that are not RGB; save it as grey or "
            "RGB",
        )
    return ImageLayout(bit_depth, extra_count, smaller_count)


def _is_downscaled(page: tifffile.TiffPage, first_page: tifffile.TiffPage) -> bool:
    """Return whether `page` is a reduced copy of `first_page`, judging by its size.

    Many writers do not mark a thumbnail or a pyramid's level as reduced.
    """
    scale = page.imagewidth / first_page.imagewidth
    return scale <= 0.55 and isclose(page.imagelength, scale * first_page.imagelength, abs_tol=2)


def check_bit_depth(image: Image.Image, content: bytes, bit_depth: int) -> None:
    """Refuse samples whose high byte would be nearly black, or would wrap around."""
    if bit_depth <= 8 or image.format == "HEIF" or image.mode == "F":
        return
    if image.mode.startswith("I"):
        samples = np.asarray(image)
    else:
        samples = np.atleast_3d(image_io.read_samples(content))[..., :3]
    used_bits = int(samples.max()).bit_length()
    if samples.min() < 0 or used_bits > 16 or 0 < used_bits < _MIN_USED_BITS:
        raise BitDepthError(used_bits, max(bit_depth, 16))
