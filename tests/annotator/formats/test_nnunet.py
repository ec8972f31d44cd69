import json

import numpy as np
import pytest

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.formats.errors import MalformedFileError, UnsupportedFeatureError
from annotator.projects.repository import create_project
from annotator.storage.models import Split
from tests.diagnostics import get_causes
from tests.support import generate_sample, get_images, get_labels, save_image


def write_case(root, stem, seed, value, split_suffix="Tr"):
    mask = np.zeros((96, 128), np.uint8)
    mask[10:40, 20:60] = value
    save_image(root / f"images{split_suffix}/{stem}_0000.png", generate_sample(seed)[0])
    save_image(root / f"labels{split_suffix}/{stem}.png", mask)


@pytest.mark.parametrize("slough_values", [1, [1, 2]])
def test_values_are_matched_to_classes_by_name(home, input_directory, slough_values):
    project = create_project(home, "tissue", classes=["eschar", "slough"])
    labels = {"background": 0, "eschar": 2, "slough": slough_values, "ignore": 3}
    (input_directory / "dataset.json").write_text(json.dumps({"labels": labels}))
    for value in range(5):
        write_case(input_directory, f"w{value}", value, value, "Ts" if value == 2 else "Tr")
    report = import_folder(home, project, input_directory)
    assert get_causes(report.problems) == {
        "labelsTr/w3.png": UnsupportedFeatureError,
        "labelsTr/w4.png": MalformedFileError,
    }
    assert {name: mask.max() for name, mask in get_labels(home, project).items()} == {
        "imagesTr/w0_0000.png": 0,
        "imagesTr/w1_0000.png": 2,
        "imagesTs/w2_0000.png": 1,
    }
    images = get_images(home, project)
    assert len(images) == 5 and images["imagesTs/w2_0000.png"].split == Split.TEST


@pytest.mark.parametrize(("masks", "label_count"), [(None, 1), ("labelsTr", 1), ("../other", 0)])
def test_labels_are_never_imported_as_photos(home, project, input_directory, masks, label_count):
    write_case(input_directory, "w", 0, 1)
    input_directory.with_name("other").mkdir()
    options = ImportOptions(masks=masks and input_directory / masks)
    report = import_folder(home, project, input_directory, options)
    assert (report.photos, report.labels, report.problems) == (1, label_count, [])
