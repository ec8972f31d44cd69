import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from annotator.datasets.importing import import_folder
from annotator.datasets.importing.image_layout import BitDepthError, MultipleFramesError
from annotator.datasets.importing.photo_validation import TruncatedImageError, decode_new_photo
from annotator.formats.errors import UnsupportedFeatureError
from annotator.imaging import image_io
from tests.conftest import skip_or_fail
from tests.image_files import encode_image, encode_png, encode_tiff
from tests.support import generate_sample

PHOTO, SECOND, THIRD = (generate_sample(seed)[0] for seed in range(3))
PHOTO_UINT16 = PHOTO.astype(np.uint16)
OPAQUE = np.full(PHOTO.shape[:2], 255, np.uint8)
JPEG = encode_image(PHOTO, "JPEG", quality=95)


def encode_frames(image_format):
    others = [Image.fromarray(SECOND), Image.fromarray(THIRD)]
    return encode_image(PHOTO, image_format, save_all=True, append_images=others)


@pytest.mark.parametrize(
    "content",
    [
        *map(encode_frames, ["TIFF", "PNG", "WEBP"]),
        encode_tiff((PHOTO, {}), (SECOND[:40], {}), (THIRD[:, :40], {}), bigtiff=True),
        encode_tiff((PHOTO.transpose(2, 0, 1), {"truncate": True}), imagej=True),
    ],
    ids=["TIFF", "PNG", "WebP", "other sizes", "ImageJ stack"],
)
def test_multiple_frames_are_refused_only_when_new(content):
    with pytest.raises(MultipleFramesError) as error:
        decode_new_photo(content)
    assert error.value.frame_count == 3
    assert image_io.decode_image(content)[1] == (128, 96)


@pytest.mark.parametrize(
    "content",
    [
        JPEG,
        JPEG + b"a motion photo's video",
        encode_frames("MPO"),
        encode_image(np.dstack([PHOTO, OPAQUE])),
        encode_image(PHOTO, "TIFF", compression="jpeg", quality=95),
        encode_tiff((PHOTO, {}), (PHOTO[::4, ::3], {"subfiletype": 1})),
        encode_tiff((PHOTO, {"subifds": 1}), (PHOTO[::2, ::2], {"subfiletype": 1})),
    ],
    ids=["JPEG", "trailer", "MPO", "opaque", "JPEG in TIFF", "thumbnail", "pyramid"],
)
def test_single_photo_has_no_note(content):
    pixels, _, notes = decode_new_photo(content)
    assert np.abs(pixels.astype(int) - PHOTO).mean() < 6
    assert notes == []


@pytest.mark.parametrize(
    ("content", "keyword"),
    [
        (encode_png(PHOTO_UINT16 * 257), "16 bits"),
        (encode_tiff((PHOTO_UINT16 * 257, {})), "16 bits"),
        (encode_tiff((PHOTO, {}), (PHOTO[::2, ::2], {}), (PHOTO[::4, ::4], {})), "2 more images"),
        (
            encode_tiff((np.dstack([PHOTO, SECOND[..., 0]]), {"extrasamples": ["unspecified"]})),
            "1 more channel",
        ),
    ],
    ids=["16-bit PNG", "16-bit TIFF", "unmarked pyramid", "fourth channel"],
)
def test_dropped_data_is_noted(content, keyword):
    pixels, _, [note] = decode_new_photo(content)
    assert np.array_equal(pixels, PHOTO)
    assert keyword in note


def test_multichannel_tiff_is_refused():
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    with pytest.raises(UnsupportedFeatureError) as error:
        decode_new_photo(encode_tiff((np.dstack([PHOTO, SECOND]), options)))
    assert error.value.feature == "extra channels"


def test_fully_transparent_photo_is_refused():
    with pytest.raises(UnsupportedFeatureError) as error:
        decode_new_photo(encode_image(np.dstack([PHOTO, ~OPAQUE])))
    assert error.value.feature == "full transparency"


@pytest.mark.parametrize("used_bits", [8, 10, 12, 14])
@pytest.mark.parametrize(
    "encode",
    [
        encode_png,
        lambda samples: encode_png(samples[..., 0]),
        lambda samples: encode_png(np.dstack([samples, OPAQUE * np.uint16(257)])),
        lambda samples: encode_tiff((samples, {})),
        lambda samples: encode_tiff((samples[..., 0], {}), byteorder=">"),
    ],
    ids=["PNG", "grey PNG", "PNG with alpha", "TIFF", "grey TIFF"],
)
def test_unused_high_bits_are_refused(encode, used_bits):
    with pytest.raises(BitDepthError) as error:
        decode_new_photo(encode(PHOTO_UINT16 << used_bits - 8))
    assert (error.value.used_bits, error.value.stored_bits) == (used_bits, 16)


@pytest.mark.parametrize("longest", [None, 32])
@pytest.mark.parametrize(
    "content",
    [
        JPEG[: len(JPEG) // 2] + b"\xff\xd9",
        JPEG[: len(JPEG) // 2] + bytes(10 * len(JPEG)),
        encode_image(PHOTO, "JPEG", quality=95, restart_marker_rows=1)[:2500] + b"\xff\xd9",
    ],
    ids=["end marker", "zero-filled", "restart markers"],
)
def test_truncated_jpeg_is_refused(content, longest):
    with pytest.raises(TruncatedImageError):
        decode_new_photo(content, longest)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_with_grey_padding_is_accepted(options):
    padded = np.pad(PHOTO, [(0, 48), (0, 0), (0, 0)], constant_values=128)
    assert decode_new_photo(encode_image(padded, "JPEG", **options)).notes == []


@pytest.fixture
def encode_heic(tmp_path):
    if not shutil.which("heif-enc"):
        skip_or_fail("heif-enc is not on PATH")

    def encode(*pngs, options=()):
        paths = [tmp_path / f"{index}.png" for index in range(len(pngs))]
        for path, png in zip(paths, pngs, strict=True):
            path.write_bytes(png)
        output = tmp_path / "output.heic"
        subprocess.run(["heif-enc", *options, "-o", output, *paths], check=True)
        return output.read_bytes()

    return encode


def test_heic_extra_images_and_bits_are_noted(encode_heic):
    png = encode_image(PHOTO)
    assert decode_new_photo(encode_heic(png, options=["--thumb", "64"])).notes == []
    assert "1 more image" in decode_new_photo(encode_heic(png, encode_image(SECOND))).notes[0]
    assert "10 bits" in decode_new_photo(encode_heic(encode_png(PHOTO_UINT16 * 257))).notes[0]


def test_heic_transparency_is_black(encode_heic):
    alpha = OPAQUE.copy()
    alpha[:48] = 0
    pixels, _, notes = decode_new_photo(encode_heic(encode_image(np.dstack([PHOTO, alpha]))))
    assert pixels[:40].max() <= 2 < pixels[56:].mean()
    assert len(notes) == 1


def test_heic_sequence_is_refused(encode_heic):
    content = encode_heic(encode_image(PHOTO))
    with pytest.raises(UnsupportedFeatureError) as error:
        decode_new_photo(content[:8] + b"hevc" + content[12:])
    assert error.value.feature == "HEIC sequence"


def test_jpe_suffix_is_imported(home, project, input_directory):
    (input_directory / "a.jpe").write_bytes(JPEG)
    assert import_folder(home, project, input_directory).photos == 1
