import numpy as np
import pytest

from annotator.analysis.evaluation import label_check
from annotator.analysis.evaluation.label_check import LabelCheckOptions, check_labels
from annotator.datasets.importing import import_folder
from annotator.projects.repository import find_project
from annotator.review.second_look import SecondLook, queue_second_look
from annotator.utils.errors import ConflictError
from tests.annotator.cli.in_process import invoke_command
from tests.shifting_learner import ShiftingSettings
from tests.support import (
    add_photos,
    generate_sample,
    get_images,
    get_labels,
    judge_proposal,
    list_queue,
    save_image,
    submit_repair,
    write_photos,
)

SETTINGS = {"patches": 108, "crop": 4, "batch": 8, "steps": 60}


@pytest.fixture
def spoilt_project(home, project, input_directory):
    """Twelve labels, of which p1's is empty and p2's is rotated by 180°, and a wrong test mask."""
    write_photos(input_directory, range(12), masks=True)
    write_photos(input_directory / "test", [12], masks=True)
    for name, mask in [
        ("p1_mask.png", 0 * generate_sample(1)[1]),
        ("p2_mask.png", np.flip(generate_sample(2)[1])),
        ("test/p12_mask.png", generate_sample(13)[1]),
    ]:
        save_image(input_directory / name, mask)
    import_folder(home, project, input_directory)
    return project


def test_check_ranks_empty_and_rotated_masks_first(home, spoilt_project, tmp_path):
    options = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    options += ["--home", home.directory, "--out", tmp_path / "out", "--pictures", 2]
    result = invoke_command("labels", "check", "--queue", 2, "--json", *options).json
    names = [suspect["image"] for suspect in result["suspects"]]
    assert set(names[:2]) == {"p1.png", "p2.png"}
    assert sorted(names) == sorted(f"p{seed}.png" for seed in range(12))
    assert [proposal.image.name for proposal in list_queue(home, spoilt_project)] == names[:2]
    assert len(list((tmp_path / "out" / "pictures").iterdir())) == result["queued"] == 2


def test_repeated_check_queues_only_unconfirmed_labels(
    home, spoilt_project, shifting_learner, monkeypatch
):
    monkeypatch.setattr(label_check, "DEFAULT_LEARNER", shifting_learner)
    monkeypatch.setattr(label_check, "_choose_settings", lambda *_: ShiftingSettings(shift=0))
    options = LabelCheckOptions(queue=2)
    assert [check_labels(home, spoilt_project, options).queued for _ in range(2)] == [2, 0]
    judge_proposal(home, spoilt_project, list_queue(home, spoilt_project)[0], "accept")
    result = check_labels(home, spoilt_project, options)
    states = [suspect.second_look for suspect in result.suspects[:4]]
    assert states == [SecondLook.CONFIRMED, SecondLook.QUEUED, SecondLook.QUEUED, None]


def test_check_needs_two_patients(home, project):
    add_photos(home, project, range(3), masks=True, patient="a")
    with pytest.raises(ConflictError):
        check_labels(home, project)


def queue_label(home, project, name):
    image = get_images(home, project)[name]
    with home.write(project) as session:
        return queue_second_look(home, session, image, 0)


@pytest.mark.parametrize("is_merged", [False, True])
def test_second_look_keeps_label_until_it_is_rejected_or_repaired(home, burn_project, is_merged):
    add_photos(home, burn_project, [0, 1], masks=True)
    add_photos(home, burn_project, [2], masks=True, test=True)
    if is_merged:
        arguments = "class", "merge", *burn_project.classes[:2], "--into", "partial thickness"
        assert not invoke_command(*arguments, "--home", home.directory).exit_status
    project = find_project(home)
    labels = get_labels(home, project)
    assert [queue_label(home, project, f"p{i}.png") for i in (0, 0, 1, 2)] == [1, 0, 1, 0]
    np.testing.assert_equal(get_labels(home, project), labels)

    first, second = list_queue(home, project)
    rejection = judge_proposal(home, project, first, "reject")
    submit_repair(home, project, second, repair := np.roll(labels["p1.png"], 5))
    np.testing.assert_equal(
        get_labels(home, project), {"p1.png": repair, "p2.png": labels["p2.png"]}
    )

    judge_proposal(home, project, first, "undo", rejection)
    np.testing.assert_equal(get_labels(home, project)["p0.png"], labels["p0.png"])
