import numpy as np
import pytest

from annotator.imaging.masks import load_mask
from annotator.storage.models import Origin
from tests.annotation_files import BOX_MASK, import_labels
from tests.support import (
    generate_sample,
    get_images,
    list_queue,
    save_image,
)


@pytest.mark.parametrize(
    ("shape", "origin"),
    [
        ('<polygon label="w" points="20,10;60,10;60,30;20,30"/>', Origin.IMPORTED),
        ('<box label="w" xtl="30" ytl="0" xbr="50" ybr="40" rotation="90"/>', Origin.IMPORTED),
        (
            '<mask label="w" source="auto" rle="40, 800" left="20" top="9" '
            'width="40" height="21"/>',
            Origin.MODEL,
        ),
    ],
)
def test_import_reads_xml_shape_and_origin(home, project, input_directory, photo, shape, origin):
    image = f'<image name="a.jpg" width="128" height="96">{shape}<points label="p"/></image>'
    (input_directory / "annotations.xml").write_text(
        f"<annotations>{image}</annotations>", "utf-8-sig"
    )
    import_labels(home, project, input_directory)
    label = get_images(home, project)["a.jpg"].label
    assert (label is None) == (origin == Origin.MODEL)
    mask = (label or list_queue(home, project)[0]).mask
    assert mask.origin == origin and (load_mask(home, mask.sha256) == BOX_MASK).all()


@pytest.mark.parametrize(
    ("label_map", "background_colour", "wound_colour", "kinds"),
    [
        ("background:0,0,0::\r\nwound:250,50,83::", 0, (250, 50, 83), ["Class", "Object"]),
        ("# label:color_rgb\nwound:255,255,255::", 0, 255, ["Class"]),  # black is no label
        ("background:255,255,255::\nwound:0,0,0::", 255, 0, ["Class"]),
        ("background:0,0,0::\nwound:250,50,83::", 0, 0, ["Object"]),
    ],
)
def test_import_reads_masks_by_label_map(
    home, project, input_directory, label_map, background_colour, wound_colour, kinds
):
    save_image(input_directory / "JPEGImages/a.jpg", generate_sample(0)[0])
    (input_directory / "labelmap.txt").write_text(label_map)
    for kind in kinds:
        colours = np.where(BOX_MASK[..., None], wound_colour, np.full(3, background_colour)).astype(
            np.uint8
        )
        if kind == "Object":
            colours[10:30, 20:40], colours[10:30, 40:60] = (128, 0, 0), (0, 128, 0)
        save_image(input_directory / f"Segmentation{kind}/a.png", colours)
    labels, problems = import_labels(home, project, input_directory)
    assert not problems and (labels["JPEGImages/a.jpg"] == BOX_MASK).all()
    masks = input_directory / f"Segmentation{kinds[-1]}"
    assert not import_labels(home, project, input_directory / "JPEGImages", masks=masks)[1]
    assert len(get_images(home, project)) == 1
