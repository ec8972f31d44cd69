"""List, remove and restore the marks and accepted regions of a cube's label."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select

from annotator.projects.users import get_user_names
from annotator.review.label_resolution import get_active_verdicts, recompute_image_state
from annotator.review.region_composition import (
    Layer,
    list_layers,
    load_region_pixels,
)
from annotator.review.submission import Submission, build_undo, submit_verdict
from annotator.spectral.protocol.records import get_piece_record
from annotator.spectral.region_annotation import (
    get_editable_image,
)
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import (
    Decision,
    Image,
    Origin,
    Project,
    Proposal,
    User,
    Verdict,
    VerdictSource,
)
from annotator.utils.errors import NotFoundError, VerdictRefusedError
from learner.ops import mask_editing


@dataclass(frozen=True)
class Mark:
    """A removable layer of the label: a person's mark, or a model's accepted region."""

    id: int  # the id of its proposal
    title: str
    reader_names: str
    box: mask_editing.Box | None  # None if its file is missing or damaged
    is_accepted_region: bool


def _list_acceptances(verdicts: list[Verdict], layer: Layer) -> list[Verdict]:
    """Select the acceptances of the layer's mask, including a repairer's on the parent proposal."""
    assert layer.proposal
    return [
        verdict
        for verdict in verdicts
        if verdict.proposal_id in (layer.proposal.id, layer.proposal.parent_id)
        and verdict.decision == Decision.ACCEPT
        and verdict.mask.sha256 == layer.mask.sha256
    ]


def list_marks(home: Home, image: Image, with_accepted_regions: bool = False) -> list[Mark]:
    """Return the removable layers of the label, the lowest first."""
    marks = []
    with home.read() as session:
        user_names = get_user_names(session)
        class_names = session.get_one(Project, image.project_id).classes
        verdicts = list(get_active_verdicts(session, Proposal.image_id == image.id))
        for layer in list_layers(session, image, human_only=not with_accepted_regions):
            if layer.proposal is None:
                continue
            try:
                (rows, columns), region = load_region_pixels(home, layer.mask)
            except StoredFileError:
                box, title = None, layer.proposal.note or "A region"
            else:
                box = (columns.start, rows.start, columns.stop, rows.stop)
                title = ", ".join(
                    class_names[class_id - 1] for class_id in np.unique(region[region > 0]).tolist()
                )
            if layer.piece:
                title = get_piece_record(layer.piece).title
            reader_names = dict.fromkeys(
                user_names[verdict.user_id] for verdict in _list_acceptances(verdicts, layer)
            )
            is_accepted_region = layer.mask.origin != Origin.DRAWN
            if title:  # an accepted empty repair has no pixels to remove
                marks.append(
                    Mark(layer.proposal.id, title, ", ".join(reader_names), box, is_accepted_region)
                )
    return marks


def find_mark_at(home: Home, image: Image, x: int, y: int) -> int | None:
    """Return the id of the topmost mark or accepted region that contains the pixel."""
    with home.read() as session:
        layers = list_layers(session, image)
    for layer in reversed(layers):
        try:
            (rows, columns), region = load_region_pixels(home, layer.mask)
        except StoredFileError:
            continue  # `list_marks` reports it
        is_within = rows.start <= y < rows.stop and columns.start <= x < columns.stop
        if layer.proposal and is_within and region[y - rows.start, x - columns.start]:
            return layer.proposal.id
    return None


def remove_mark(home: Home, image: Image, user: User, mark_id: int) -> None:
    """Take a mark or an accepted region out of the label, by adding a verdict. Idempotent.

    A mark's acceptance is undone. A region is rejected, so that no round proposes it again; an
    owner's rejection is a ruling where other readers' verdicts would make it a dispute.
    """
    with home.write(image.project_id) as session:
        image = get_editable_image(session, image.id)
        layers = list_layers(session, image)
        layer = next(
            (layer for layer in layers if layer.proposal and layer.proposal.id == mark_id), None
        )
        if layer is None or layer.proposal is None:
            return
        verdicts = list(get_active_verdicts(session, Proposal.image_id == image.id))
        acceptances = _list_acceptances(verdicts, layer)
        reader_ids = {verdict.user_id for verdict in acceptances}
        has_ruling = any(verdict.source == VerdictSource.RULING for verdict in acceptances)
        if not user.is_owner and (user.id not in reader_ids or has_ruling):
            raise VerdictRefusedError(
                image.name,
                "Only an owner, or whoever made a mark or accepted a region, can remove it. "
                "Only an owner can change a ruling.",
            )
        if layer.mask.origin == Origin.DRAWN:
            for acceptance in acceptances:
                undo = build_undo(VerdictSource.MARK, user.id, acceptance)
                submit_verdict(home, session, acceptance.proposal, undo, recompute=False)
            recompute_image_state(home, session, image)
        else:
            needs_ruling = user.is_owner and (has_ruling or reader_ids != {user.id})
            source = VerdictSource.RULING if needs_ruling else VerdictSource.MARK
            rejection = Submission(source, user.id, Decision.REJECT, layer.mask.id)
            submit_verdict(home, session, layer.proposal, rejection)


def restore_mark(home: Home, image: Image, user: User, mark_id: int) -> None:
    """Reverse the user's own `remove_mark`, if it is the latest verdict on the mark. Idempotent."""
    with home.write(image.project_id) as session:
        image = get_editable_image(session, image.id)
        proposal = session.get(Proposal, mark_id)
        if proposal is None or proposal.image_id != image.id:
            raise NotFoundError("mark", mark_id, "This cube has no such mark. Reload the page.")
        if proposal.agreed_mask_id:
            return
        query = select(Verdict).where(Verdict.proposal_id == proposal.id)
        latest = session.scalar(query.order_by(Verdict.id.desc()).limit(1))
        is_mark = proposal.mask.origin == Origin.BLANK
        if (
            latest is None
            or latest.user_id != user.id
            or latest.source not in (VerdictSource.MARK, VerdictSource.RULING)
            or latest.decision != (Decision.UNDO if is_mark else Decision.REJECT)
        ):
            raise VerdictRefusedError(
                image.name, "Only your own latest removal of a mark can be undone."
            )
        if is_mark:
            submission = Submission(VerdictSource.MARK, user.id, Decision.ACCEPT, latest.mask_id)
        else:
            submission = build_undo(VerdictSource.MARK, user.id, latest)
        submit_verdict(home, session, proposal, submission)
