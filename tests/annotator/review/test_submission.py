import pytest

from annotator.datasets.removal import exclude_image
from annotator.review.submission import Submission, submit_verdict
from annotator.storage.models import Decision, Project, Proposal, ProposalState, VerdictSource
from annotator.utils.errors import VerdictRefusedError
from tests.support import add_photos, get_owner_id, list_queue, make_square_masker, publish_masks


@pytest.fixture
def proposal(home, project):
    add_photos(home, project, [0], masks=True)
    add_photos(home, project, [1])
    publish_masks(home, project, make_square_masker(10))
    return list_queue(home, project)[0]


def submit_acceptance(home, proposal, source):
    submission = Submission(source, get_owner_id(home), Decision.ACCEPT, proposal.mask_id)
    with home.write() as session:
        return submit_verdict(home, session, session.get_one(Proposal, proposal.id), submission)


def test_submit_verdict_refuses_set_aside_image_from_every_source(home, project, proposal):
    exclude_image(home, project, proposal.image_id, "blurred")
    for source in VerdictSource:
        with pytest.raises(VerdictRefusedError):
            submit_acceptance(home, proposal, source)


@pytest.mark.parametrize(
    ("source", "expected_countdown", "has_criteria"),
    [
        (VerdictSource.TABLE, 19, True),
        (VerdictSource.RULING, 20, True),
        (VerdictSource.EXPORT, 20, False),
    ],
)
def test_submit_verdict_applies_source_policy(
    home, project, proposal, source, expected_countdown, has_criteria
):
    verdict = submit_acceptance(home, proposal, source)
    assert verdict.criteria_version == (project.criteria_version if has_criteria else None)
    with home.read() as session:
        assert session.get_one(Proposal, proposal.id).state == ProposalState.ACCEPTED
        assert session.get_one(Project, project.id).verdicts_until_ranking == expected_countdown
