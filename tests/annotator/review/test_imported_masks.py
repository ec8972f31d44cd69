import numpy as np
import pytest

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.datasets.importing.verdict_table import import_responses
from annotator.review.adjudication import get_next_dispute
from annotator.review.agreement import measure_agreement
from annotator.review.queue_statistics import count_disputes
from annotator.review.verdicts import set_readers
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
    save_image,
)

pytestmark = pytest.mark.both_databases


def test_imported_reader_masks_agree_or_create_dispute(home, project, input_directory):
    for name, sides in [("ann", (40, 40)), ("bo", (41, 20))]:
        for seed, side in enumerate(sides):
            save_image(input_directory / name / f"p{seed}.png", generate_sample(seed)[0])
            save_image(
                input_directory / name / f"p{seed}_mask.png",
                np.pad(np.ones((side, side), np.uint8), ((9, 87 - side), (9, 119 - side))),
            )
        options = ImportOptions(reader=name, invert=False)
        assert [
            import_folder(home, project, input_directory / name, options).for_readers for _ in "12"
        ] == [
            2,
            0,
        ]
    assert {name: mask.sum() for name, mask in get_labels(home, project).items()} == {
        "p0.png": 1600
    }
    assert [candidate.reader_names for candidate in get_next_dispute(home, project).candidates] == [
        ["ann"],
        ["bo"],
    ]
    [wound] = measure_agreement(home, project).classes
    assert (wound.pairs, wound.dice) == (2, pytest.approx((3200 / 3281 + 0.4) / 2))


def test_mask_imported_for_review_requires_acceptance(home, project):
    add_photos(home, project, [0, 1], masks=True)
    assert add_photos(home, project, [1, 2], masks=True, review=True).for_readers == 2
    assert add_photos(home, project, [1, 2], masks=True, review=True).for_readers == 0
    publish_masks(home, project, make_square_masker(10))
    assert list(get_labels(home, project)) == ["p0.png"]
    for proposal, decision in zip(list_queue(home, project), ["reject", "accept"], strict=True):
        judge_proposal(home, project, proposal, decision)
    assert list(get_labels(home, project)) == ["p0.png", "p2.png"]
    assert get_images(home, project)["p2.png"].label.mask.origin == "imported"
    assert count_disputes(home, project) == 0


def test_set_readers_to_one_keeps_review_of_readers_mask(home, project):
    add_photos(home, project, [0], masks=True, review=True, reader="ann")
    set_readers(home, project, 1)
    assert not get_labels(home, project) and len(list_queue(home, project, "bo")) == 1


def test_verdict_table_of_second_reader_counts_matching_answers(
    home, project, first_proposal, tmp_path
):
    set_readers(home, project, 1)
    (table := tmp_path / "t.csv").write_text("Filename,response\np1.png,yes\np2.png,no")
    assert [import_responses(home, project, table, by)[0] for by in ("ann", "bo", "bo")] == [
        2,
        2,
        0,
    ]
    report = import_responses(home, project, table, round_number=7)[1]
    assert "no round 7" in report.problems[0].reason


def test_external_model_mask_keeps_human_label(home, project, tmp_path):
    set_readers(home, project, 2)
    add_photos(home, project, [1])
    save_image(tmp_path / "masks/p1.png", 255 * generate_sample(2)[1])
    (table := tmp_path / "t.csv").write_text("Filename,response\np1.png,yes")
    import_responses(home, project, table, "ann", tmp_path / "masks")
    add_photos(home, project, [1], masks=True)
    import_responses(home, project, table, "bo", tmp_path / "masks")
    assert np.array_equal(get_labels(home, project)["p1.png"], generate_sample(1)[1])
