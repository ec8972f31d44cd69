import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from annotator.imaging import image_io, metadata_removal
from annotator.utils.errors import FileFormatError
from tests.image_files import encode_image
from tests.support import generate_sample

PHOTO = generate_sample(1)[0]
PRIVATE_TEXT = b"SECRET-PLACE"


def encode_with_exif(pixels, image_format, orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    exif[0x010E] = PRIVATE_TEXT.decode()
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, exif=exif, **options)
    return buffer.getvalue()


def create_red_green_swapped_profile():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_remove_metadata_applies_rotation_once(image_format):
    upright = generate_sample(1)[0]
    content = encode_with_exif(
        np.rot90(upright),
        image_format,
        orientation=6,
        **({} if image_format == "TIFF" else {"quality": 98}),
    )
    assert PRIVATE_TEXT in content
    stripped, _ = metadata_removal.remove_metadata(content)
    assert PRIVATE_TEXT not in stripped
    for variant in (content, stripped):
        pixels, size = image_io.decode_image(variant)
        assert size == (128, 96)
        assert np.abs(pixels.astype(int) - upright).mean() < 4
    assert image_io.decode_image(content, 64)[0].shape == (48, 64, 3)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_remove_metadata_does_not_reencode_upright_jpeg(options):
    content = encode_with_exif(
        generate_sample(1)[0], "JPEG", comment=PRIVATE_TEXT, xmp=PRIVATE_TEXT, **options
    )
    stripped, _ = metadata_removal.remove_metadata(
        content + encode_with_exif(generate_sample(2)[0], "JPEG")
    )
    assert PRIVATE_TEXT not in stripped
    assert np.array_equal(image_io.decode_image(stripped)[0], image_io.decode_image(content)[0])


def test_remove_metadata_applies_colour_profile_once():
    red = np.full((16, 16, 3), (255, 0, 0), np.uint8)
    content = encode_with_exif(red, "JPEG", icc_profile=create_red_green_swapped_profile())
    for variant in (content, metadata_removal.remove_metadata(content)[0]):
        assert np.allclose(image_io.decode_image(variant)[0], (0, 255, 0), atol=20)


def test_srgb_profile_with_another_name_is_not_reencoded():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace("sRGB".encode("utf-16-be"), "c2ci".encode("utf-16-be"))
    stripped, _ = metadata_removal.remove_metadata(encode_image(PHOTO, "JPEG", icc_profile=profile))
    assert stripped == encode_image(PHOTO, "JPEG")


def test_truncated_jpeg_is_not_stripped():
    content = encode_image(PHOTO, "JPEG")
    with pytest.raises(FileFormatError):
        metadata_removal.remove_metadata(content[: len(content) * 3 // 4])
