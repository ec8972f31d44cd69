"""Mask files as QuPath, ilastik and Deepskin write them, and labels that are too small."""

import numpy as np
import pytest
from PIL import Image

from annotator.datasets.importing import import_folder
from annotator.datasets.importing.class_map import parse_class_map
from annotator.datasets.importing.image_layout import BitDepthError, MultipleFramesError
from annotator.datasets.importing.mask_decoding import UnclearMaskError, ValueRangeError, read_mask
from annotator.datasets.importing.mask_validation import LabelTooSmallError, check_label_area
from annotator.formats.errors import UnsupportedFeatureError
from tests.image_files import encode_image, encode_png, encode_tiff
from tests.support import generate_sample, get_labels, save_image

MASK = np.zeros((96, 128), np.uint8)
MASK[20:80], MASK[40:60, 50:80] = 1, 2
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def encode_palette(indices, *colours):
    image = Image.fromarray(indices)
    image.putpalette(bytes(np.ravel(colours).tolist()))
    return encode_image(image)


def encode_colours(mask, *colours):
    return encode_image(np.array(colours, np.uint8)[mask])


@pytest.mark.parametrize(
    ("expected", "class_count"),
    [(MASK, 3), (MASK // 2, 1), (MASK * 0, 3), (MASK * 0, 1)],
    ids=["several", "one", "several, empty", "one, empty"],
)
def test_read_mask_accepts_palette_with_white_background(expected, class_count):
    content = encode_palette(expected, WHITE, (200, 0, 0), (150, 200, 150))
    assert np.array_equal(read_mask(content, class_count), expected)


def test_class_map_overrides_white_background():
    content = encode_palette(MASK, WHITE, RED, BLUE)
    class_map = parse_class_map("white=1,red=background,blue=2", ["a", "b"])
    assert np.array_equal(read_mask(content, 2, class_map), np.array([1, 0, 2])[MASK])


def test_one_based_mask_needs_a_class_map():
    content = encode_image(MASK + 1)
    with pytest.raises(UnclearMaskError) as error:
        read_mask(content, 3)
    assert error.value.colours == [(1, 1, 1), (2, 2, 2), (3, 3, 3)]
    class_map = parse_class_map("1=background,2=1,3=2", ["a", "b", "c"])
    assert np.array_equal(read_mask(content, 3, class_map), MASK)


@pytest.mark.parametrize(
    ("content", "class_count"),
    [(encode_image(MASK * 0 + 1), 1), (encode_palette(MASK + 1, BLACK, RED, GREEN, BLUE), 3)],
    ids=["empty", "palette"],
)
def test_other_one_based_masks_are_unclear(content, class_count):
    with pytest.raises(UnclearMaskError):
        read_mask(content, class_count)


def test_page_for_each_class_is_refused():
    pages = np.array([number == MASK for number in (1, 2, 3)], np.uint8)
    with pytest.raises(MultipleFramesError) as error:
        read_mask(encode_tiff((pages, {}), imagej=True), 3)
    assert error.value.frame_count == 3


@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_channel_for_each_class_is_refused(photometric):
    channels = np.dstack([number == MASK for number in (3, 4, 1, 2)]).astype(np.uint8) * 255
    extra_count = 3 if photometric == "minisblack" else 1
    options = {"photometric": photometric, "extrasamples": ["unspecified"] * extra_count}
    with pytest.raises(UnsupportedFeatureError) as error:
        read_mask(encode_tiff((channels, options)), 1)
    assert error.value.feature == "extra channels"


def test_class_numbers_in_16_bit_rgb_are_refused():
    with pytest.raises(BitDepthError):
        read_mask(encode_png(np.dstack([MASK] * 3).astype(np.uint16)), 2)


def test_class_number_beside_65535_is_refused():
    with pytest.raises(ValueRangeError) as error:
        read_mask(encode_png(np.array([0, 1, 65535])[MASK]), 1)
    assert (error.value.min_value, error.value.max_value) == (1, 65535)


SEAMED = MASK.copy()
SEAMED[20], SEAMED[40:60, 50:80], SEAMED[50:53, 60:63] = 3, 1, 2  # and a wound of 3 × 3


@pytest.mark.parametrize(
    "mask",
    [MASK, SEAMED, MASK.clip(0, 1), MASK.clip(1, 2), MASK * 0 + 1],
    ids=["plain", "black seams", "no wound", "no background", "only skin"],
)
def test_deepskin_mask_gives_its_wound(mask):
    content = encode_colours(mask, BLUE, GREEN, RED, BLACK)
    assert np.array_equal(read_mask(content, 1, stem="x_deepskin_mask"), mask == 2)


@pytest.mark.parametrize("mask", [MASK, MASK.clip(1, 2)], ids=["plain", "no background"])
def test_deepskin_mask_with_reversed_channels_is_unclear(mask):
    with pytest.raises(UnclearMaskError):
        read_mask(encode_colours(mask, RED, GREEN, BLUE), 1, stem="x_deepskin_mask")


def test_renamed_deepskin_mask_is_not_read_as_one_colour():
    with pytest.raises(UnclearMaskError) as error:
        read_mask(encode_colours(SEAMED, BLUE, BLUE, RED, BLACK), 1)
    assert error.value.colours == [RED, BLUE]
    assert "--class-map" not in error.value.description


@pytest.mark.parametrize(("pixel_count", "has_shapes"), [(1, False), (4, False), (0, True)])
def test_tiny_label_is_refused(pixel_count, has_shapes):
    mask = (np.arange(100) < pixel_count).astype(np.uint8).reshape(10, 10)
    with pytest.raises(LabelTooSmallError) as error:
        check_label_area(mask, has_shapes)
    assert error.value.pixel_count == pixel_count


def test_close_up_without_background_is_read_beside_masks_that_have_one(
    home, burn_project, input_directory
):
    for seed, fill in enumerate([0, 2]):
        mask = np.full((96, 128), fill, np.uint8)
        mask[30:60, 40:80] = 1
        save_image(input_directory / f"images/{seed}.png", generate_sample(seed)[0])
        save_image(input_directory / f"masks/{seed}.png", mask)
    assert import_folder(home, burn_project, input_directory).problems == []
    assert np.unique(get_labels(home, burn_project)["images/1.png"]).tolist() == [1, 2]
