import pytest

from annotator.projects.splits import get_trained_image_ids
from annotator.projects.training_hashes import get_training_hashes, insert_inherited_hashes
from annotator.rounds.records import find_round
from tests.support import add_photos, get_images, make_square_masker, publish_masks


@pytest.mark.both_databases
def test_inherited_hashes_count_as_trained_for_their_round_only(home, project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1, 2])
    numbers = [publish_masks(home, project, make_square_masker(9)) for _ in range(2)]
    labelled, inherited, _ = get_images(home, project).values()
    with home.write(project) as session:
        first, second = (find_round(session, project, number) for number in numbers)
        insert_inherited_hashes(session, second, [inherited.sha256, "0" * 64])

        assert get_trained_image_ids(session, [first.id]) == {labelled.id}
        assert get_trained_image_ids(session, [second.id]) == {labelled.id, inherited.id}
        assert get_training_hashes(session, second.id) == {
            labelled.sha256,
            inherited.sha256,
            "0" * 64,
        }
