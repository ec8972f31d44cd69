import base64
import json
import math

import numpy as np
import pytest
from PIL import Image as Picture
from PIL import ImageDraw

from annotator.datasets.importing.class_map import UnknownLabelsError
from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.mask_loading import EmbeddedImageMismatchError
from annotator.formats.errors import TextEncodingError
from annotator.imaging import image_io
from tests.annotation_files import (
    BOX_CORNERS,
    BOX_MASK,
    BOX_SHAPES,
    create_coco_file,
    create_labelme_file,
    import_labels,
    write_json,
)
from tests.diagnostics import get_causes
from tests.support import (
    generate_sample,
    get_images,
    run_command,
    save_image,
)


def test_labelme_shapes_are_filled_as_labelme_fills_them(home, project, input_directory, photo):
    triangle = [(70.4, -5.2), (140.9, 40.5), (66.1, 50.7)]
    shapes = [
        *BOX_SHAPES,
        ("circle", [[30.5, 70], [40, 75]]),
        (None, triangle),
        ("point", [[1, 1]]),
    ]
    file = create_labelme_file(shapes, imagePath="..\\..\\photos\\a.jpg")
    file["shapes"].append(
        {"label": "_background_", "shape_type": "rectangle", "points": [[25, 15], [26, 16]]}
    )
    write_json(input_directory / "a.json", file, "utf-8-sig")
    expected = Picture.fromarray(BOX_MASK.copy())
    radius = math.hypot(9.5, 5)
    image_draw = ImageDraw.Draw(expected)
    image_draw.ellipse([30.5 - radius, 70 - radius, 30.5 + radius, 70 + radius], fill=1, outline=1)
    image_draw.polygon(triangle, fill=1, outline=1)
    image_draw.rectangle([25, 15, 26, 16], fill=0)
    labels, problems = import_labels(home, project, input_directory)
    assert not problems and np.array_equal(labels["a.jpg"], np.asarray(expected))


def test_import_matches_embedded_and_renamed_photos(home, project, input_directory, photo):
    data = base64.b64encode(photo.read_bytes()).decode()
    photo.unlink()
    write_json(
        input_directory / "a.json", create_labelme_file(BOX_SHAPES, imageData=data), "utf-16"
    )
    save_image(input_directory / "b.PNG", generate_sample(1)[0])
    write_json(input_directory / "b.json", create_labelme_file(BOX_SHAPES, imagePath="IMG_1.png"))
    save_image(input_directory / "c.png", generate_sample(2)[0])
    write_json(input_directory / "c.json", create_labelme_file(BOX_SHAPES, imagePath="b.PNG"))
    labels, problems = import_labels(home, project, input_directory)
    assert labels.keys() == {"a.jpg", "b.PNG"} and (labels["a.jpg"] == BOX_MASK).all()
    assert get_causes(problems) == {"c.json (b.PNG)": DiagnosticCode.AMBIGUOUS_PHOTO}


def test_unknown_labels_stop_the_import_and_name_the_option(home, project, input_directory, photo):
    file = create_labelme_file([*BOX_SHAPES, ("rectangle", [[100, 80], [110, 90]])])
    file["shapes"][0]["label"], file["shapes"][1]["label"] = "Úlcera", "ruler"
    write_json(input_directory / "a.json", file)
    with pytest.raises(UnknownLabelsError) as error:
        import_labels(home, project, input_directory)
    assert error.value.label_counts == {"úlcera": 1, "ruler": 1}
    assert "--class-map" in str(error.value)
    assert not get_images(home, project)
    labels, _ = import_labels(
        home, project, input_directory, class_map="ÚLCERA=wound,ruler=background"
    )
    assert (labels["a.jpg"] == BOX_MASK).all()
    write_json(input_directory / "a.json", file, "cp1252")
    _, problems = import_labels(home, project, input_directory)
    assert get_causes(problems) == {"a.json": TextEncodingError}


def test_import_command_reports_annotations_read(home, project, input_directory, photo):
    write_json(input_directory / "a.json", create_labelme_file(BOX_SHAPES))
    report = json.loads(
        run_command("import", input_directory, "--json", "--home", home.directory).stdout
    )
    sheet = np.asarray(Picture.open(report["contact_sheet"])).astype(int)
    tint = np.abs(sheet[56:152, 4:132] - np.asarray(Picture.open(photo))).mean(2)
    assert tint[BOX_MASK > 0].mean() > 5 * tint[BOX_MASK == 0].mean()


def test_file_that_was_drawn_on_another_photo_is_refused(home, project, input_directory, photo):
    data = base64.b64encode(image_io.encode_image(generate_sample(5)[0])).decode()
    write_json(input_directory / "a.json", create_labelme_file(BOX_SHAPES, imageData=data))
    save_image(input_directory / "bob/1.jpg", generate_sample(1)[0])
    write_json(input_directory / "x.json", create_coco_file([BOX_CORNERS], names=["anna/1.jpg"]))
    labels, problems = import_labels(home, project, input_directory)
    assert not labels
    assert get_causes(problems) == {
        "a.json": EmbeddedImageMismatchError,
        "x.json (anna/1.jpg)": DiagnosticCode.AMBIGUOUS_PHOTO,
    }
