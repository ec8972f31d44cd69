from annotator.review.editing import operations
from annotator.review.editing.sam_client import SamClient
from annotator.review.editing.service import apply_gesture
from tests.support import judge_proposal


def get_stems(proposals):
    return [proposal.image.stem for proposal in proposals]


def edit_mask(sam_client, project, proposal, gesture, base=None, **fields):
    """Apply `gesture` to the mask with the hash `base`, which defaults to the proposed one."""
    request = operations.GestureRequest(
        proposal=proposal.id, mask=base or proposal.mask.sha256, gesture=gesture, **fields
    )
    return apply_gesture(sam_client, project, request)


def accept_polygon_repair(home, project, proposal, by, corner=80):
    """Add a triangle to the proposed mask and accept it. Return the verdict's key and the mask."""
    polygon = operations.Polygon(points=[(40, 40), (corner, 40), (40, corner)])
    sha256, mask, _ = edit_mask(SamClient(home), project, proposal, polygon)
    return judge_proposal(home, project, proposal, "accept", mask=sha256, by=by), mask
