import struct

import numpy as np
import pytest
from PIL import Image

from annotator.imaging import image_io, metadata_removal
from annotator.utils.errors import LimitExceededError
from tests.image_files import create_p3_profile, encode_image, encode_png, encode_tiff
from tests.support import generate_sample

PHOTO = generate_sample(1)[0]
VISIBLE = np.ones(PHOTO.shape[:2], bool)
VISIBLE[10:40, 20:90] = False
ALPHA = VISIBLE * np.uint8(255)
GREY = PHOTO[..., 0] // 2 + 50
RGBA = np.dstack([PHOTO, ALPHA])


def convert_to_16_bit(samples):
    return samples.astype(np.uint16) * 257


def encode_palette(**options):
    image = Image.fromarray(np.where(VISIBLE, GREY, 255).astype(np.uint8))
    image.putpalette(bytes(np.arange(256).repeat(3).tolist()))
    return encode_image(image, **options)


KEYED = np.where(VISIBLE[..., None], PHOTO, np.uint8([1, 255, 2]))
KEYED_GREY = np.where(VISIBLE, GREY, np.uint8(255))
TRANSPARENT_FILES = {
    "PNG": (encode_image(RGBA), PHOTO),
    "WebP": (encode_image(RGBA, "WEBP", lossless=True, exact=True), PHOTO),
    "TIFF": (encode_image(RGBA, "TIFF"), PHOTO),
    "associated alpha": (encode_tiff((RGBA, {"extrasamples": ["assocalpha"]})), PHOTO),
    "16-bit TIFF": (
        encode_tiff((convert_to_16_bit(RGBA), {"extrasamples": ["unassalpha"]})),
        PHOTO,
    ),
    "16-bit PNG": (encode_png(convert_to_16_bit(RGBA)), PHOTO),
    "grey": (encode_image(np.dstack([GREY, ALPHA])), GREY),
    "16-bit grey": (encode_png(convert_to_16_bit(np.dstack([GREY, ALPHA]))), GREY),
    "palette index": (encode_palette(transparency=255), GREY),
    "palette alphas": (encode_palette(transparency=b"\xfe" + b"\xff" * 254 + b"\0"), GREY),
    "colour key": (encode_image(KEYED, transparency=(1, 255, 2)), PHOTO),
    "grey key": (encode_image(KEYED_GREY, transparency=255), GREY),
    "16-bit colour key": (encode_png(convert_to_16_bit(KEYED), 16, [257, 65535, 514]), PHOTO),
    "16-bit grey key": (encode_png(convert_to_16_bit(KEYED_GREY), 16, [65535]), GREY),
    "4-bit grey key": (encode_png(KEYED_GREY >> 4, 4, [15]), (GREY >> 4) * 17),
}


@pytest.mark.parametrize("name", TRANSPARENT_FILES)
def test_transparent_pixels_are_black(name):
    content, colours = TRANSPARENT_FILES[name]
    expected = np.atleast_3d(colours) * VISIBLE[..., None]
    for variant in (
        content,
        metadata_removal.remove_metadata(content)[0],
        metadata_removal.encode_for_browser(content)[0],
    ):
        assert (image_io.decode_image(variant)[0] == expected).all()


def test_transparent_pixels_do_not_bleed_when_resized():
    other = RGBA.copy()
    other[~VISIBLE, :3] = 255
    small = [image_io.decode_image(encode_image(variant), 37)[0] for variant in (RGBA, other)]
    assert np.array_equal(*small)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_alpha_is_rotated_with_the_photo(image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(np.rot90(RGBA), image_format, exif=exif)
    assert np.array_equal(image_io.decode_image(content)[0], PHOTO * VISIBLE[..., None])


def test_p3_profile_named_srgb_is_applied():
    red = np.full((16, 16, 3), (200, 60, 60), np.uint8)
    content = encode_image(red, "JPEG", quality=100, icc_profile=create_p3_profile())
    for variant in (content, metadata_removal.remove_metadata(content)[0]):
        assert np.allclose(image_io.decode_image(variant)[0], (217, 42, 52), atol=3)


@pytest.mark.parametrize(
    "damage",
    [
        lambda cached: cached[: len(cached) // 2],
        lambda cached: cached[:2000] + bytes(500) + cached[2500:],
        lambda cached: b"",
        lambda cached: encode_image(PHOTO, "JPEG"),  # as format 1 cached it, without a checksum
    ],
    ids=["truncated", "zeroed", "empty", "no checksum"],
)
def test_damaged_preview_is_regenerated(home, damage):
    size = (1700, 200)
    sha256 = home.files.put(encode_image(Image.fromarray(PHOTO).resize(size), "JPEG"))
    expected = image_io.read_preview_or_original(home, sha256, size)
    path = image_io.get_preview_path(home, sha256)
    path.write_bytes(damage(cached := path.read_bytes()))
    assert image_io.read_preview_or_original(home, sha256, size) == expected
    assert path.read_bytes() == cached


def test_decode_image_scales_16_bit_grey():
    pixels, _ = image_io.decode_image(encode_image(np.full((4, 4), 0x8000, np.uint16), "PNG"))
    assert (pixels == 128).all()


def test_decode_image_refuses_too_many_pixels():
    content = bytearray(image_io.encode_image(generate_sample(1)[0], "BMP"))
    content[18:26] = struct.pack("<ii", 15_000, 15_000)
    with pytest.raises(LimitExceededError) as raised:
        image_io.decode_image(bytes(content))
    assert raised.value.quantity == "pixels"
