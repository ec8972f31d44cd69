import cv2
import numpy as np

from annotator.imaging.masks import load_mask
from annotator.projects.repository import create_project
from annotator.review.project_status import project_status
from annotator.review.ranking import HARD_EXAMPLE_INTERVAL
from annotator.rounds.proposals import to_proposed_mask
from learner.core.types import Prediction
from learner.ops.postprocessing import to_mask
from tests import support
from tests.support import (
    SAMPLE_SIZE,
    add_photos,
    judge_proposal,
    list_queue,
    make_square_masker,
    publish_masks,
)


def create_prediction(blur, distant_probability=0.0):
    foreground = cv2.circle(np.zeros(SAMPLE_SIZE[::-1], np.float32), (50, 50), 14, 1, -1)
    foreground = cv2.GaussianBlur(foreground, (0, 0), blur)
    foreground[10:30, 90:120] = distant_probability
    probabilities = np.stack([1 - foreground, foreground])
    return Prediction(to_mask(probabilities, SAMPLE_SIZE, 0.5, 0), probabilities)


def get_seed(image):
    return int(image.stem[1:])


def publish_round(home, project, photo_count, mask_for):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, range(1, photo_count + 1))
    publish_masks(home, project, mask_for)


def test_rank_queue_interleaves_hard_examples(home, project):
    publish_round(
        home, project, 50, lambda image: create_prediction(5 if get_seed(image) % 5 == 0 else 0.5)
    )
    hard_positions = [
        position
        for position, p in enumerate(list_queue(home, project), 1)
        if get_seed(p.image) % 5 == 0
    ]
    assert hard_positions == [HARD_EXAMPLE_INTERVAL, 2 * HARD_EXAMPLE_INTERVAL, *range(43, 51)]


def test_photo_with_rare_class_leads_those_that_need_repair(home, burn_project):
    def predict(image):
        probabilities = np.zeros((4, *SAMPLE_SIZE[::-1]), np.float32)
        has_rare_class = get_seed(image) == 30
        class_probabilities = (0.4, 0.2, 0.3) if has_rare_class else (0.6, 0.3, 0)
        probabilities[1:, 30:70, 30:70] = np.reshape(class_probabilities, (3, 1, 1))
        probabilities[0] = 1 - probabilities[1:].sum(0)
        return Prediction(to_mask(probabilities, SAMPLE_SIZE, 0.5, 0), probabilities)

    publish_round(home, burn_project, 45, predict)
    queue = list_queue(home, burn_project)
    [rare] = [proposal for proposal in queue if get_seed(proposal.image) == 30]
    assert rare.acceptance_probability == min(p.acceptance_probability for p in queue)
    assert queue.index(rare) < 20


def test_rejections_rerank_queue(home, project):
    publish_round(
        home,
        project,
        70,
        lambda image: (
            create_prediction(0.5, distant_probability=0.2)
            if get_seed(image) % 2
            else create_prediction(0.8)
        ),
    )
    initial_queue = list_queue(home, project)
    assert all(get_seed(p.image) % 2 for p in initial_queue[:35])
    for rejected, accepted in zip(initial_queue[:10], initial_queue[-10:], strict=True):
        judge_proposal(home, project, rejected, "reject")
        judge_proposal(home, project, accepted, "accept")
    assert not any(get_seed(p.image) % 2 for p in list_queue(home, project)[:15])


def test_round_is_due_with_doubled_labels_and_poor_queue(home, project):
    publish_round(
        home, project, 60, lambda image: create_prediction(0.5 if get_seed(image) <= 25 else 5)
    )
    for accepted, proposal in enumerate(list_queue(home, project)[:20]):
        assert not project_status(home, project).round_due, accepted
        judge_proposal(home, project, proposal, "accept")
    assert "A new round is worth more" in project_status(home, project).advice


def test_round_after_rejection_proposes_alternative_then_blank(home, project):
    publish_round(home, project, 1, make_square_masker(40))
    judge_proposal(home, project, list_queue(home, project)[0], "reject")
    publish_masks(home, project, make_square_masker(41))
    [blank_proposal] = list_queue(home, project)
    assert blank_proposal.mask.origin == "blank"
    judge_proposal(home, project, blank_proposal, "reject")
    publish_masks(home, project, make_square_masker(41))
    assert list_queue(home, project) == []

    publish_masks(home, project, lambda _: create_prediction(4))
    [proposal] = list_queue(home, project)
    fallback = to_proposed_mask(home, proposal.image, create_prediction(4), {proposal.mask.sha256})
    assert fallback.features.second_choice
    assert load_mask(home, fallback.mask_sha256).sum() > 1.2 * create_prediction(4).mask.sum()


def test_late_rejection_supersedes_similar_proposal(home, project):
    publish_round(home, project, 1, make_square_masker(40))
    [old] = list_queue(home, project)
    publish_masks(home, project, make_square_masker(41))
    judge_proposal(home, project, old, "reject")
    assert list_queue(home, project) == []


def test_publish_in_batches_gives_same_queue(home, monkeypatch):
    queues = []
    for name, batch_size in [("whole", 100), ("batched", 3)]:
        monkeypatch.setattr(support, "MAX_BATCH_SIZE", batch_size)
        project = create_project(home, name)
        add_photos(home, project, [0], masks=True)
        add_photos(home, project, range(1, 11))
        for offset in (0, 5):
            publish_masks(
                home,
                project,
                lambda image, side=offset: make_square_masker(side + 4 * int(image.stem[1:]))(
                    image
                ),
            )
        queues.append([(p.image.name, p.round.number, p.rank) for p in list_queue(home, project)])
    assert queues[0] == queues[1] and {entry[1] for entry in queues[1]} == {2}
    assert len(queues[1]) == 10
