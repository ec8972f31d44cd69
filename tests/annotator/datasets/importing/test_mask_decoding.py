import io

import cv2
import numpy as np
import pytest
from PIL import Image

from annotator.datasets.importing.class_map import parse_class_map
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.formats.errors import UnclearMaskError
from annotator.imaging.masks import encode_mask_file
from annotator.utils.errors import InvalidValueError
from tests.image_files import encode_image

DISC_MASK = cv2.circle(np.zeros((120, 160), np.uint8), (70, 60), 30, 1, -1)
THREE_CLASS_MASK = DISC_MASK.copy()
THREE_CLASS_MASK[50:70, 60:80], THREE_CLASS_MASK[5:20, 5:20] = 2, 3
CLASS_NAMES = ["fibrin", "granulation", "callus"]


def colourize(mask, *colours):
    return np.array(colours, np.uint8)[mask]


def apply_palette(indices, *colours):
    image = Image.fromarray(indices)
    image.putpalette(bytes(np.ravel(colours).tolist()))
    return image


BINARY_ENCODINGS = {
    "0/1": encode_image(DISC_MASK),
    "0/255": encode_image(DISC_MASK * 255),
    "0/38": encode_image(DISC_MASK * 38),
    "1-bit": encode_image(DISC_MASK > 0),
    "1-bit BMP": encode_image(DISC_MASK > 0, "BMP"),
    "16-bit": encode_image(DISC_MASK.astype(np.uint16) * 65535),
    "16-bit 0/1": encode_image(DISC_MASK.astype(np.uint16)),
    "float": encode_image(DISC_MASK.astype(np.float32), "TIFF"),
    "palette": encode_image(apply_palette(DISC_MASK, (0, 0, 0), (128, 0, 0))),
    "palette, white first": encode_image(apply_palette(1 - DISC_MASK, (255, 255, 255), (0, 0, 0))),
    "RGB 0/1": encode_image(colourize(DISC_MASK, (0, 0, 0), (1, 1, 1))),
    "RGB blue": encode_image(colourize(DISC_MASK, (0, 0, 0), (0, 0, 255))),
    "RGBA opaque": encode_image(colourize(DISC_MASK, (0, 0, 0, 255), (255, 255, 255, 255))),
    "RGBA, hidden white": encode_image(colourize(DISC_MASK, (255, 255, 255, 0), (255, 0, 0, 120))),
    "black on transparent": encode_image(colourize(DISC_MASK, (0, 0, 0, 0), (0, 0, 0, 255))),
    "JPEG": encode_image(DISC_MASK * 255, "JPEG", quality=75),
}


@pytest.mark.parametrize("name", BINARY_ENCODINGS)
def test_read_mask_decodes_binary_encoding(name):
    assert np.array_equal(read_mask(BINARY_ENCODINGS[name], 1), DISC_MASK)


@pytest.mark.parametrize("blur", [1, 4])
def test_read_mask_thresholds_soft_edges_at_half(blur):
    mask = read_mask(encode_image(cv2.GaussianBlur(DISC_MASK * 255, (0, 0), blur)), 1)
    assert np.count_nonzero(mask != DISC_MASK) < 0.03 * DISC_MASK.sum()


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_read_mask_accepts_empty_mask(kind):
    assert not read_mask(encode_image(DISC_MASK * 0, kind), 1).any()
    assert not read_mask(encode_image(Image.new("RGBA", (40, 40), (255, 255, 255, 0))), 1).any()


@pytest.mark.parametrize(
    ("content", "class_count", "expected_colours"),
    [
        (encode_image(THREE_CLASS_MASK), 1, {(1, 1, 1), (2, 2, 2), (3, 3, 3)}),
        (encode_image(THREE_CLASS_MASK * 80), 1, {(80, 80, 80)}),
        (encode_image(colourize(DISC_MASK, (255, 255, 255), (255, 0, 0))), 1, {(255, 0, 0)}),
        (encode_image(THREE_CLASS_MASK), 2, {(3, 3, 3)}),
        (
            encode_image(cv2.circle(DISC_MASK.copy(), (70, 60), 30, 255, 2)),
            1,
            {(0, 0, 0), (1, 1, 1), (255, 255, 255)},
        ),
        (encode_image(DISC_MASK * 255), 3, {(255, 255, 255)}),
        (
            encode_image(
                colourize(THREE_CLASS_MASK, (0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255))
            ),
            3,
            {(0, 255, 0)},
        ),
    ],
    ids=range(7),
)
def test_read_mask_lists_unclear_colours(content, class_count, expected_colours):
    with pytest.raises(UnclearMaskError) as error:
        read_mask(content, class_count)
    assert expected_colours <= set(error.value.colours)
    assert "--class-map" in str(error.value)


def test_read_mask_refuses_image_without_flat_area():
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    with pytest.raises(UnclearMaskError) as error:
        read_mask(encode_image(noise), 1)
    assert error.value.colours == []


@pytest.mark.parametrize(
    "content",
    [
        encode_image(THREE_CLASS_MASK),
        encode_image(np.dstack([THREE_CLASS_MASK] * 3)),
        encode_image(
            apply_palette(THREE_CLASS_MASK, (0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0))
        ),
        encode_image(
            apply_palette(3 - THREE_CLASS_MASK, *[(value, value, value) for value in (3, 2, 1, 0)])
        ),
        encode_mask_file(THREE_CLASS_MASK, 3),
        encode_image(Image.open(io.BytesIO(encode_mask_file(THREE_CLASS_MASK, 3))).convert("RGB")),
    ],
    ids=range(6),
)
def test_read_mask_decodes_multiclass_encoding(content):
    assert np.array_equal(read_mask(content, 3), THREE_CLASS_MASK)


def test_class_map_assigns_class_to_black():
    content = encode_image(
        colourize(THREE_CLASS_MASK, (0, 0, 255), (0, 0, 0), (255, 255, 255), (255, 0, 0))
    )
    class_map = parse_class_map(
        "blue=background, black=Fibrin; 255,255,255=2,#f00=callus", CLASS_NAMES
    )
    assert np.array_equal(read_mask(content, 3, class_map), THREE_CLASS_MASK)


def test_read_mask_leaves_no_gap_at_blended_edges():
    colours = cv2.GaussianBlur(
        colourize(THREE_CLASS_MASK, (0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)), (0, 0), 1
    )
    mask = read_mask(encode_image(colours), 3, parse_class_map("red=1,lime=2,blue=3", CLASS_NAMES))
    assert mask[45:75, 55:85].all()
    assert np.mean(mask != THREE_CLASS_MASK) < 0.005


def test_read_mask_refuses_thin_line_of_unmapped_colour():
    colours = colourize(DISC_MASK, (0, 0, 0), (255, 0, 0))
    colours[10, 10:40] = (0, 255, 0)
    with pytest.raises(UnclearMaskError) as error:
        read_mask(encode_image(colours), 3, parse_class_map("red=1", CLASS_NAMES))
    assert (0, 255, 0) in error.value.colours


@pytest.mark.parametrize("text", ["red", "red=bone", "mauvish=1", "300=1", "red=1,red=2"])
def test_parse_class_map_refuses_invalid_text(text):
    with pytest.raises(InvalidValueError) as error:
        parse_class_map(text, CLASS_NAMES)
    assert error.value.parameter == "class_map"


def test_black_is_not_background_where_another_colour_is():
    content = encode_image(colourize(DISC_MASK, (0, 0, 255), (0, 0, 0)))
    with pytest.raises(UnclearMaskError) as error:
        read_mask(content, 3, parse_class_map("blue=background,red=1", CLASS_NAMES))
    assert (0, 0, 0) in error.value.colours
