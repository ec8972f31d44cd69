"""Verdicts from the table that Deepskin's validator writes."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from sqlalchemy import select
from sqlalchemy.orm import Session

from annotator.datasets.exporting.round_history import ACCEPTANCE_BY_STATE
from annotator.datasets.importing import ImportReport
from annotator.datasets.importing.class_map import check_file_classes
from annotator.datasets.importing.discovery import find_image_files
from annotator.datasets.importing.mask_decoding import read_mask
from annotator.datasets.importing.mask_validation import check_same_size
from annotator.formats import deepskin
from annotator.formats.manifest import read_manifest
from annotator.formats.provenance import read_from_png
from annotator.imaging import image_io
from annotator.imaging.masks import store_mask
from annotator.projects import pseudonyms
from annotator.projects.modality import Capability, require_capability
from annotator.projects.proposal_states import (
    create_proposal,
)
from annotator.projects.repository import list_images
from annotator.projects.users import get_or_create_user
from annotator.review.label_resolution import get_active_verdicts, get_latest_votes
from annotator.review.submission import (
    Submission,
    submit_verdict,
)
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import (
    ACTIVE_SPLITS,
    OWNER_NAME,
    Decision,
    Image,
    Mask,
    Origin,
    Project,
    Proposal,
    VerdictSource,
)
from annotator.utils.errors import (
    ConflictError,
    FileFormatError,
    InvalidValueError,
    NotFoundError,
    UserError,
)


def import_responses(
    home: Home,
    project: Project,
    table: Path,
    reader: str = OWNER_NAME,
    masks: Path | None = None,
    round_number: int | None = None,
) -> tuple[int, ImportReport]:
    """Record each yes and no, and return the number of new verdicts with the report.

    A verdict is on the mask in `masks`, else in the round's directory beside the table, else on the
    proposal of that round.
    """
    require_capability(project, Capability.VERDICT_TABLES)
    responses = deepskin.read_responses(table)
    report = ImportReport()
    if round_number is None and (name_match := deepskin.RESPONSE_FILENAME.fullmatch(table.name)):
        round_number = int(name_match[1])
    if masks is None and round_number is not None:
        sibling_directory = table.parent / deepskin.get_proposal_directory_name(round_number)
        masks = sibling_directory if sibling_directory.is_dir() else None
    mask_paths = (
        {file.stem.casefold(): file.path for file in find_image_files(masks, report)}
        if masks
        else None
    )
    images_by_stem = _index_images_by_stem(home, project)
    added_count = 0
    # An exported table already holds this project's outcomes, which are not its reader's verdicts.
    manifest = read_manifest(table.parent)
    is_prefilled = reader == OWNER_NAME or (
        manifest and manifest.source == pseudonyms.hash_project(project)
    )
    with protect_from_gc(home):
        for stem, answers in _group_answers(responses).items():
            try:
                if len(answers) > 1:
                    raise FileFormatError("the table says both yes and no")
                matches = images_by_stem.get(stem, [])
                if not matches:
                    raise NotFoundError("photo", stem, "no photo has its name")
                if len(matches) > 1:
                    raise ConflictError("photo", "several photos have its name")
                shown_sha256 = (
                    None
                    if mask_paths is None
                    else _store_shown_mask(home, project, matches[0], mask_paths.get(stem))
                )
                with home.write(project) as session:
                    image = session.get_one(Image, matches[0].id)
                    proposal = _find_or_create_proposal(
                        session, project, image, shown_sha256, round_number
                    )
                    is_accepted = answers.pop()
                    if not (
                        is_prefilled and ACCEPTANCE_BY_STATE.get(proposal.state) == is_accepted
                    ):
                        added_count += _record_answer(home, session, proposal, reader, is_accepted)
            except UserError as error:
                report.add_error(stem, error)
    return added_count, report


def _group_answers(responses: Iterable[deepskin.Response]) -> dict[str, set[bool]]:
    """Return the distinct answers for each case-folded file stem."""
    answers = defaultdict(set)
    for response in responses:
        name = PurePosixPath(response.name.casefold())
        stem = name.stem if name.suffix in image_io.IMAGE_SUFFIXES else name.name
        if response.accepted is not None:
            answers[stem].add(response.accepted)
    return answers


def _index_images_by_stem(home: Home, project: Project) -> dict[str, list[Image]]:
    """Index each image by its export stem, its pseudonym, and the stems of its duplicates."""
    with home.read() as session:
        images = list_images(session, project)
    images_by_stem = defaultdict(list)
    for image in images:
        for stem in {
            PurePosixPath(name).stem.casefold() for name in (image.name, *image.other_names)
        }:
            images_by_stem[stem].append(image)
    exported_stems = (
        (image, (image.stem.casefold(), pseudonyms.hash_image(project, image.sha256)))
        for image in images
    )
    return images_by_stem | {stem: [image] for image, stems in exported_stems for stem in stems}


def _store_shown_mask(home: Home, project: Project, image: Image, path: Path | None) -> str:
    if path is None:
        raise NotFoundError("mask", image.name, "the directory of proposed masks has none for it")
    content = image_io.read_file(path)
    if provenance := read_from_png(content):
        check_file_classes(project, provenance.classes)
    mask = read_mask(content, len(project.classes))
    check_same_size((mask.shape[1], mask.shape[0]), image.size)
    return store_mask(home, mask)


def _find_or_create_proposal(
    session: Session,
    project: Project,
    image: Image,
    shown_sha256: str | None,
    round_number: int | None,
) -> Proposal:
    if image.split not in ACTIVE_SPLITS:
        raise ConflictError("photo", f"its photo takes no model's masks (it is {image.split})")
    query = select(Proposal).where(Proposal.image_id == image.id).order_by(Proposal.id)
    model_proposals = [
        proposal
        for proposal in session.scalars(query)
        if proposal.mask.origin == Origin.MODEL and not proposal.is_converted
    ]
    round_proposals = [
        proposal
        for proposal in model_proposals
        if proposal.round
        and proposal.round.number is not None
        and round_number in (None, proposal.round.number)
    ]
    if shown_sha256 is None:
        if not round_proposals and round_number is not None:
            raise NotFoundError(
                "round",
                round_number,
                f"no round {round_number} proposed a mask for it; give --masks",
            )
        if len(round_proposals) != 1:
            raise InvalidValueError(
                "round", "it is unclear which mask was judged; give --masks or --round"
            )
        return round_proposals[0]
    if identical := [
        proposal
        for proposal in (*model_proposals, *round_proposals)
        if proposal.mask.sha256 == shown_sha256
    ]:
        return identical[-1]
    if image.label and not image.label.is_unreviewed:
        raise ConflictError("label", "another model's mask was judged, and the photo has its label")
    mask = Mask(image_id=image.id, sha256=shown_sha256, origin=Origin.MODEL)
    proposal = create_proposal(session, project.id, mask, project.readers, from_file=True)
    session.flush()
    return proposal


def _record_answer(
    home: Home, session: Session, proposal: Proposal, reader: str, is_accepted: bool
) -> bool:
    user_id = get_or_create_user(session, reader).id
    decision = Decision.ACCEPT if is_accepted else Decision.REJECT
    previous_vote = get_latest_votes(
        get_active_verdicts(session, Proposal.id == proposal.id), proposal
    ).get(user_id)
    if previous_vote and previous_vote.decision == decision:
        return False
    if previous_vote and previous_vote.source != VerdictSource.TABLE:
        raise ConflictError(
            "verdict", f"{reader} has judged it otherwise since; name the reader with --reader"
        )
    submission = Submission(VerdictSource.TABLE, user_id, decision, proposal.mask_id)
    submit_verdict(home, session, proposal, submission)
    return True
