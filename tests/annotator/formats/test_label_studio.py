import numpy as np
import pytest

from annotator.review.queue_statistics import count_disputes
from annotator.storage.models import Origin
from tests.annotation_files import (
    BOX_CORNERS,
    BOX_MASK,
    create_brush_result,
    import_labels,
    write_json,
)
from tests.support import (
    generate_sample,
    get_images,
    save_image,
)


def test_import_reads_json_export(home, project, input_directory):
    points = (np.reshape(BOX_CORNERS, (4, 2)) / (1.28, 0.96)).tolist()
    polygon = {"type": "polygonlabels", "value": {"points": points, "polygonlabels": ["wound"]}}
    reject = {"type": "choices", "value": {"choices": ["Reject"]}}
    annotations = {
        "left foot (2).png": [{"result": [polygon]}],
        "model.png": [{"result": [create_brush_result(BOX_MASK, "prediction")]}],
        "skipped.png": [{"result": [create_brush_result(BOX_MASK)], "was_cancelled": True}],
        "rejected.png": [{"result": [create_brush_result(BOX_MASK), reject]}],
        "two.png": [
            {"result": [create_brush_result(BOX_MASK)], "completed_by": 1},
            {"result": [create_brush_result(BOX_MASK[::-1])], "completed_by": {"id": 2}},
        ],
    }
    tasks = []
    for seed, (name, task_annotations) in enumerate(annotations.items()):
        save_image(input_directory / name, generate_sample(seed)[0])
        image_url = "/data/upload/3/0a1b2c3d-" + name.replace(" (2)", "_2").replace(" ", "_")
        tasks.append({"data": {"img": image_url}, "annotations": task_annotations})
    write_json(input_directory / "export.json", tasks)
    labels, problems = import_labels(home, project, input_directory)
    assert not problems and labels.keys() == {"left foot (2).png", "model.png"}
    assert all((mask == BOX_MASK).all() for mask in labels.values())
    assert get_images(home, project)["model.png"].label.mask.origin == Origin.MODEL
    assert count_disputes(home, project) == 1


@pytest.mark.parametrize("kind", ["bitmasklabels", "ellipselabels"])
def test_unread_region_never_gives_empty_label(home, project, input_directory, photo, kind):
    task = {"data": {"image": "a.jpg"}, "annotations": [{"result": [{"type": kind}]}]}
    write_json(input_directory / "x.json", [task])
    assert not import_labels(home, project, input_directory, keep_empty=True)[0]
