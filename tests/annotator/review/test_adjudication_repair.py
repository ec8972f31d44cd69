import numpy as np
import pytest

from annotator.imaging.masks import load_mask
from annotator.review import adjudication
from annotator.review.editing import operations
from annotator.review.editing.drafts import DraftStep, get_draft
from annotator.review.editing.sam_client import SamClient
from annotator.review.editing.service import apply_gesture
from annotator.review.verdicts import EmptyMaskError, StaleMaskError
from annotator.utils.errors import ConflictError
from tests.support import get_labels, get_owner_id, make_square_masker, submit_repair


@pytest.fixture
def dispute(home, project, first_proposal):
    """The model proposed a square of side 10. Ann accepted one of 20, and Bo one of 30."""
    for name, side in [("ann", 20), ("bo", 30)]:
        mask = make_square_masker(side)(first_proposal.image)
        submit_repair(home, project, first_proposal, mask, by=name)
    return adjudication.get_next_dispute(home, project)


def erase_from_candidate(home, project, dispute, radius):
    """Start from Bo's mask, and erase around (20, 20). Return the result's hash."""
    owner_id, proposal_id = get_owner_id(home), dispute.proposal.id
    sha256 = dispute.candidates[2].mask.sha256
    adjudication.start_repair(home, project, owner_id, proposal_id, sha256)
    eraser = operations.Stroke(tool="eraser", points=[(20, 20)], radius=radius)
    request = operations.GestureRequest(proposal=proposal_id, mask=sha256, gesture=eraser)
    return apply_gesture(SamClient(home), project, request, owner_id).sha256


def test_differences_ignore_proposal_that_nobody_accepted(home, project, dispute):
    assert adjudication.find_differences(home, project, dispute).sum() == 30**2 - 20**2


def test_repair_becomes_label_and_undo_restores_draft(home, project, dispute):
    owner_id, proposal_id = get_owner_id(home), dispute.proposal.id
    sha256 = erase_from_candidate(home, project, dispute, 3)

    adjudication.accept_repair(home, project, owner_id, proposal_id, sha256)

    label = get_labels(home, project)["p1.png"]
    assert np.array_equal(label, load_mask(home, sha256))
    assert (label[20, 20], label[35, 35]) == (0, 1)
    with home.read() as session:
        assert get_draft(session, proposal_id, owner_id) == []
    with pytest.raises(ConflictError):
        adjudication.accept_repair(home, project, owner_id, proposal_id, sha256)

    adjudication.undo_adjudication(home, project, owner_id, proposal_id)

    assert "p1.png" not in get_labels(home, project)
    with home.read() as session:
        assert get_draft(session, proposal_id, owner_id) == [DraftStep(sha256)]


def test_empty_repair_needs_nothing_here(home, project, dispute):
    arguments = (home, project, get_owner_id(home), dispute.proposal.id)
    sha256 = erase_from_candidate(home, project, dispute, 99)
    with pytest.raises(EmptyMaskError):
        adjudication.accept_repair(*arguments, sha256)
    with pytest.raises(StaleMaskError):
        adjudication.accept_repair(*arguments, "0" * 64)

    adjudication.accept_repair(*arguments, sha256, nothing_here=True)

    assert not get_labels(home, project)["p1.png"].any()
