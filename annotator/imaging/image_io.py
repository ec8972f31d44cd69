"""Decode photos to upright sRGB arrays, encode them, and cache their previews."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageChops, ImageCms, ImageOps, UnidentifiedImageError

from annotator.imaging import dicom
from annotator.storage import models
from annotator.storage.home import Home
from annotator.utils.errors import FileFormatError, LimitExceededError
from learner.core.atomic_write import write_atomically
from learner.core.types import Photo, Pixels
from learner.ops.resize import get_size, resize

SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "HEIF": (".heic", ".heif"),
}
IMAGE_SUFFIXES = {
    suffix for suffixes in (*SUFFIXES_BY_FORMAT.values(), dicom.SUFFIXES) for suffix in suffixes
}
FORMAT_NAMES = "JPEG, PNG, BMP, TIFF, WebP, HEIC or DICOM"
MAX_PIXELS = 210_000_000  # phones reach 200 megapixels
MAX_FILE_BYTES = 1 << 30
PREVIEW_SIDE = 1600  # pixels; the size that models train on, and pages show before zooming
THUMBNAIL_SIDE = 32  # pixels; for near-duplicate detection and diversity sampling

_SRGB = ImageCms.createProfile("sRGB")
_SRGB_TOLERANCE = 4  # 8-bit levels; vendors' sRGB profiles differ by rounding
_CHECKSUM_LENGTH = hashlib.sha256().digest_size

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `open_image` has its own limit


def read_file(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise LimitExceededError(
                "bytes", limit, f"it is larger than the limit of {limit >> 20} MB"
            )
        return path.read_bytes()
    except OSError as error:
        raise FileFormatError(f"it cannot be read ({error.strerror})") from error


@contextmanager
def open_image(content: bytes) -> Iterator[Image.Image]:
    """Open an image lazily. A decoding error within the block raises `FileFormatError`."""
    if not content:
        raise FileFormatError("the file is empty")
    try:
        image = (
            dicom.DicomImage(content)
            if dicom.is_dicom(content)
            else Image.open(io.BytesIO(content), formats=list(SUFFIXES_BY_FORMAT))
        )
        if image.width * image.height > MAX_PIXELS:
            raise LimitExceededError(
                "pixels", MAX_PIXELS, f"it has more than {MAX_PIXELS // 10**6} megapixels"
            )
        yield image
    except UnidentifiedImageError as error:
        raise FileFormatError(f"it is not a {FORMAT_NAMES} image") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise FileFormatError(f"the image is damaged ({error})") from error


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8, that remains to be applied to the decoded pixels."""
    if image.format == "TIFF":
        image.load()  # Pillow rotates a TIFF as it loads it
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def decode_image(content: bytes, max_side: int | None = None) -> tuple[Pixels, tuple[int, int]]:
    """Decode a photo, applying its orientation and colour profile, and compositing over black.

    Args:
        content: The file, in any of `FORMAT_NAMES`.
        max_side: Downscale so that neither side exceeds this many pixels.

    Returns:
        sRGB pixels, uint8 of shape (height, width, 3), and the upright (width, height) before
        downscaling.
    """
    with open_image(content) as image:
        is_transposed = get_orientation(image) >= 5
        width, height = image.size[::-1] if is_transposed else image.size
        image.draft(None, _fit_size(image.size, max_side))
        profile = image.info.get("icc_profile")
        alpha = read_alpha(image, content)
        ImageOps.exif_transpose(image, in_place=True)
        image = _convert_to_8_bit(image)
        if alpha is not None:  # before resizing, which would blend hidden colours into the rest
            image = Image.composite(image, Image.new(image.mode, image.size), alpha)
        transform = get_srgb_transform(profile, image.mode)
        if image.size != (size := _fit_size((width, height), max_side)):
            resized = resize(np.asarray(image), size)
            if image.mode == "RGB" and not transform:
                return resized, (width, height)  # which saves four copies
            image = Image.frombytes(image.mode, size, resized.tobytes())
        if transform:
            image = transform.apply(image)
        pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return pixels, (width, height)


def _fit_size(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    scale = min(1, max_side / max(size)) if max_side else 1
    return round(size[0] * scale) or 1, round(size[1] * scale) or 1


def resize_to_preview(pixels: Pixels) -> Pixels:
    return resize(pixels, _fit_size(get_size(pixels), PREVIEW_SIDE))


def read_alpha(image: Image.Image, content: bytes) -> Image.Image | None:
    """Return the upright alpha channel of `image`, opened from `content`, or None if opaque."""
    if not image.has_transparency_data:
        return None
    key = image.info.get("transparency")
    if key is not None and image.format == "PNG" and get_png_bit_depth(content) == 16:
        # Pillow compares a 16-bit colour key with samples that it has reduced to 8 bits.
        samples = np.atleast_3d(read_samples(content))[..., : np.size(key)]
        alpha = Image.fromarray((samples != key).any(axis=2)).convert("L")
    else:
        alpha = image.convert("RGBA").getchannel("A")
    if alpha.getextrema() == (255, 255):
        return None
    alpha.getexif()[ExifTags.Base.Orientation] = get_orientation(image)
    ImageOps.exif_transpose(alpha, in_place=True)
    return alpha


def get_png_bit_depth(content: bytes) -> int:
    return content[24]  # in IHDR, which is always the first chunk


def read_samples(content: bytes) -> np.ndarray:
    """Decode a PNG or TIFF to (height, width[, RGB(A)]) at full bit depth, unlike Pillow."""
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise FileFormatError("the image is damaged (its samples cannot be decoded)")
    return samples[..., [2, 1, 0, 3][: samples.shape[2]]] if samples.ndim == 3 else samples


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    if image.mode in ("RGB", "L", "CMYK"):
        return image
    if image.mode == "F":
        raise FileFormatError("it has floating-point samples, so it is not a photo")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode == "LA":  # stays grey, as its colour profile is
        return image.convert("L")
    return image.convert("RGBA" if image.has_transparency_data else "RGB").convert("RGB")


@lru_cache(maxsize=16)
def get_srgb_transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC `profile`, or None if it is invalid or the identity."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # Without its one-pixel cache a transform may be shared between threads.
        transform = ImageCms.buildTransform(
            source, _SRGB, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except OSError, ImageCms.PyCMSError:
        return None  # viewers, too, show an image with an unusable profile as sRGB
    return None if mode != "CMYK" and _is_identity(transform, mode) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Test a grid of colours, not the name: some phones name their P3 profile "sRGB..."."""
    grid = (15 * np.indices((18, 18, 18), np.uint8)).reshape(3, 1, -1).transpose(1, 2, 0)
    probe = Image.fromarray(grid).convert(mode)
    difference = ImageChops.difference(transform.apply(probe), probe.convert("RGB"))
    return bool(np.asarray(difference).max() <= _SRGB_TOLERANCE)


def encode_image(pixels: Pixels, image_format: str = "JPEG") -> bytes:
    """Encode uint8 `pixels` of shape (height, width[, 3]) without metadata."""
    if image_format == "PNG":  # OpenCV's defaults are several times faster than Pillow's fastest
        bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
        return cv2.imencode(".png", bgr_pixels)[1].tobytes()
    options: dict[str, dict[str, object]] = {
        "JPEG": {"quality": 95, "subsampling": 0},
        "TIFF": {"compression": "tiff_lzw"},
        "WEBP": {"lossless": True, "method": 0},
        "BMP": {},
    }
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options[image_format])
    return buffer.getvalue()


def get_preview_path(home: Home, sha256: str) -> Path:
    return home.cache / "previews" / sha256[:2] / f"{sha256}.jpg"


def write_preview(home: Home, sha256: str, pixels: Pixels) -> bytes:
    """Cache `pixels` as the photo's preview, a JPEG followed by its checksum. Returns the JPEG."""
    content = encode_image(pixels)
    with suppress(OSError):  # a read-only or full disk costs only the time to decode again
        checksum = hashlib.sha256(content).digest()
        write_atomically(get_preview_path(home, sha256), content + checksum, durable=False)
    return content


def read_preview_or_original(home: Home, sha256: str, size: tuple[int, int]) -> bytes:
    """Return the stored file or, if its `size` (width, height) is large, its JPEG preview.

    A preview that is missing or fails its checksum is regenerated.
    """
    if max(size) <= PREVIEW_SIDE:
        return home.files.read(sha256)
    with suppress(OSError):
        cached = get_preview_path(home, sha256).read_bytes()
        content, checksum = cached[:-_CHECKSUM_LENGTH], cached[-_CHECKSUM_LENGTH:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return write_preview(home, sha256, decode_image(home.files.read(sha256), PREVIEW_SIDE)[0])


class StoredImage(NamedTuple):
    sha256: str
    size: tuple[int, int]


def to_learner_input(home: Home, image: models.Image | StoredImage) -> Photo:
    """Return a stored photo as a lazily decoded `Photo`."""
    sha256, size = image.sha256, image.size
    return Photo(
        lambda: decode_image(read_preview_or_original(home, sha256, size))[0], size, sha256
    )


def compute_thumbnail(pixels: Pixels) -> bytes:
    """Return raw RGB bytes of shape (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)."""
    # The blur makes it insensitive to how a duplicate was resampled.
    resized = cv2.resize(pixels, (4 * THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    resized = cv2.GaussianBlur(resized, (0, 0), 2)
    return cv2.resize(resized, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).tobytes()


def decode_thumbnail(content: bytes) -> Pixels:
    return np.frombuffer(content, np.uint8).reshape(THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)


def has_image_signature(path: Path) -> bool:
    """Return whether the file starts as a DICOM, JPEG or PNG file does, whatever its suffix."""
    with suppress(OSError), path.open("rb") as file:
        header = file.read(dicom.HEADER_LENGTH)
        return dicom.is_dicom(header) or header.startswith((b"\xff\xd8\xff", b"\x89PNG"))
    return False
