"""The ordered audit trail of a photo or a project."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from annotator.formats.tabular import write_table
from annotator.projects import pseudonyms
from annotator.projects.audit_events import LAST_IDS_KEY
from annotator.projects.timeline import RowKey, TimelineItem, sort_timeline
from annotator.projects.users import get_user_names, is_home_owner, list_contributions
from annotator.storage.home import Home
from annotator.storage.models import (
    MODEL_ORIGINS,
    Base,
    Decision,
    Event,
    Image,
    Label,
    Mask,
    Member,
    Origin,
    Project,
    Proposal,
    ProposalState,
    Round,
    RoundImage,
    RoundRole,
    Split,
    Verdict,
    VerdictSource,
)
from learner.core.types import Progress, ignore_progress

_ROLE_EVENTS = {
    RoundRole.TRAIN: "trained on",
    RoundRole.UNLABELLED: "trained on, without a mask",
    RoundRole.VALIDATION: "validated on",
    RoundRole.TEST: "tested on",
}
_AUDIT_COLUMNS = [
    "time_utc",
    "photo",
    "patient",
    "event",
    "by",
    "round",
    "mask",
    "origin",
    "seconds",
    "note",
    "criteria_version",
    "criteria",
]
_PROGRESS_INTERVAL = 500  # rows
_SOURCE_NOTES = {
    VerdictSource.LABEL_STUDIO: "from Label Studio",
    VerdictSource.TABLE: "from table",
    VerdictSource.EXPORT: "given elsewhere, and carried by an imported export",
}


@dataclass(frozen=True)
class AuditEntry:
    created_at: datetime
    image_id: int | None
    event: str
    user_name: str = ""
    round_number: int | None = None
    mask: Mask | None = None
    note: str = ""
    seconds: float | None = None
    verdict: Verdict | None = None  # None if the verdict was undone
    is_undone: bool = False
    criteria_version: int | None = None
    criteria: Sequence[str] = ()  # in force for the verdict; empty if not recorded


def _describe_label(label: Label, user_name: str) -> AuditEntry:
    event, note = "mask imported", ""
    if label.is_unreviewed:
        event, note = "unreviewed model mask imported", "it became a label without a verdict"
    return AuditEntry(
        label.created_at, label.image_id, event, user_name, mask=label.mask, note=note
    )


def _describe_proposal(
    proposal: Proposal, round_numbers: Mapping[int | None, int | None]
) -> AuditEntry:
    """`round_numbers` is keyed by round id, with None for a draft."""
    mask = proposal.mask
    create_entry = partial(AuditEntry, proposal.created_at, proposal.image_id)
    if mask.origin == Origin.BLANK:
        return create_entry("opened for people's own masks")
    if proposal.is_converted:
        return create_entry("queued in the changed classes", mask=mask, note=proposal.note or "")
    if proposal.from_file:
        model_round = round_numbers.get(mask.round_id)
        note = f"by the model of round {model_round}" if model_round else "by a model elsewhere"
        return create_entry("proposal imported", round_number=model_round, mask=mask, note=note)
    if proposal.round_id is None:
        return create_entry("queued for a second look", mask=mask)
    model_round = round_numbers[mask.round_id]
    note = f"by the model of round {model_round}" if model_round else "by a draft model"
    return create_entry(
        "proposed", round_number=round_numbers[proposal.round_id], mask=mask, note=note
    )


def _describe_verdict(
    verdict: Verdict, project: Project, user_name: str, is_undone: bool
) -> AuditEntry:
    proposal = verdict.proposal
    event = verdict.decision.value
    tools = verdict.mask.tools
    if verdict.decision == Decision.ACCEPT and verdict.mask.is_no_wound:
        event, tools = "no wound", []
    elif verdict.decision == Decision.ACCEPT and verdict.mask_id != proposal.mask_id:
        event = "own mask" if proposal.mask.origin == Origin.BLANK else "repair"
    notes = [
        "imported" if verdict.source == VerdictSource.IMPORT else ", ".join(tools),
        _SOURCE_NOTES.get(verdict.source),
        verdict.criterion and f"failed: {verdict.criterion}",
        is_undone and "taken back",
    ]
    is_judgement = verdict.decision in (Decision.ACCEPT, Decision.REJECT)
    version = verdict.criteria_version if is_judgement else None
    return AuditEntry(
        verdict.created_at,
        proposal.image_id,
        f"ruling: {event}" if verdict.source == VerdictSource.RULING else event,
        user_name,
        mask=None if verdict.mask.origin == Origin.BLANK else verdict.mask,
        note="; ".join(note for note in notes if note),
        seconds=verdict.milliseconds and verdict.milliseconds / 1000,
        verdict=None if is_undone else verdict,
        is_undone=is_undone,
        criteria_version=version,
        criteria=project.get_criteria(version) if version else (),
    )


def _describe_event(event: Event, user_name: str) -> AuditEntry:
    note = "; ".join(
        f"{key}: {value}" for key, value in event.details.items() if key != LAST_IDS_KEY
    )
    return AuditEntry(event.created_at, event.image_id, event.kind.value, user_name, note=note)


def _get_row_key(table: type[Base], row_id: int | None) -> RowKey:
    return table.__tablename__, row_id or 0


def _track_rows[Row](rows: Sequence[Row], stage: str, progress: Progress) -> Iterator[Row]:
    """Yield `rows`, and report progress at intervals."""
    for index, row in enumerate(rows):
        if index % _PROGRESS_INTERVAL == 0:
            progress(stage, index, len(rows))
        yield row
    if rows:
        progress(stage, len(rows), len(rows))


class _TimelineBuilder:
    """Collect audit entries, each with the rows that are known to precede it."""

    def __init__(
        self, session: Session, project: Project, image_id: int | None, progress: Progress
    ) -> None:
        """Cover the image `image_id`, or the whole project if that is None."""
        self._session = session
        self._project = session.get_one(Project, project.id)  # the caller's may lack new criteria
        self._progress = progress
        self._image_filter = Image.project_id == project.id
        self._event_filter = Event.project_id == project.id
        if image_id is not None:
            self._image_filter &= Image.id == image_id
            self._event_filter &= Event.image_id == image_id
        self._image_ids = select(Image.id).where(self._image_filter)
        self._user_names = get_user_names(session)
        rounds = session.scalars(select(Round).where(Round.project_id == project.id))
        self._rounds_by_id = {round_.id: round_ for round_ in rounds}
        self._events_by_image_id: dict[int | None, list[Event]] = defaultdict(list)
        self._items: list[TimelineItem[AuditEntry]] = []

    def build(self) -> list[AuditEntry]:
        self._add_images()
        self._add_events()
        source_keys = self._add_labels()
        self._add_proposals_and_verdicts()
        self._add_round_uses(source_keys)
        return sort_timeline(self._items)

    def _add_entry(self, key: RowKey, entry: AuditEntry, *predecessors: RowKey) -> None:
        table_name, row_id = key
        earlier_events = [
            _get_row_key(Event, event.id)
            for event in self._events_by_image_id[entry.image_id]
            if event.details[LAST_IDS_KEY].get(table_name, row_id) < row_id
        ]
        earlier_keys = [*predecessors, _get_row_key(Image, entry.image_id), *earlier_events]
        self._items.append(TimelineItem(key, entry.created_at, entry, earlier_keys))

    def _add_images(self) -> None:
        query = select(Image.id, Image.created_at).where(self._image_filter)
        for image_id, created_at in self._session.execute(query):
            entry = AuditEntry(created_at, image_id, "photo added")
            self._items.append(TimelineItem(_get_row_key(Image, image_id), created_at, entry))

    def _add_events(self) -> None:
        events = self._session.scalars(select(Event).where(self._event_filter)).all()
        for event in _track_rows(events, "Reading events", self._progress):
            last_ids = event.details.get(LAST_IDS_KEY, {})
            entry = _describe_event(event, self._user_names[event.user_id])
            self._add_entry(_get_row_key(Event, event.id), entry, *last_ids.items())
            if event.image_id and last_ids:
                self._events_by_image_id[event.image_id].append(event)

    def _add_labels(self) -> dict[int | None, RowKey]:
        """Add the imported labels. Return the row that first made each mask a label, by mask id."""
        source_keys: dict[int | None, RowKey] = {}
        query = select(Label).where(Label.image_id.in_(self._image_ids)).order_by(Label.id)
        for label in _track_rows(
            self._session.scalars(query).all(), "Reading labels", self._progress
        ):
            key = (
                _get_row_key(Verdict, label.verdict_id)
                if label.verdict_id
                else _get_row_key(Label, label.source_id or label.id)
            )
            source_keys.setdefault(label.mask_id, key)
            if not (label.verdict_id or label.source_id) and label.mask.origin != Origin.COMPOSED:
                self._add_entry(key, _describe_label(label, self._user_names[label.user_id]))
        return source_keys

    def _add_proposals_and_verdicts(self) -> None:
        """While `proposals` is referenced, `verdict.proposal` needs no query."""
        proposal_filter = Proposal.image_id.in_(self._image_ids)
        proposals = self._session.scalars(
            select(Proposal).where(proposal_filter).options(joinedload(Proposal.mask))
        ).all()
        round_numbers: dict[int | None, int | None] = {
            round_id: round_.number for round_id, round_ in self._rounds_by_id.items()
        }
        for proposal in _track_rows(proposals, "Reading proposals", self._progress):
            is_mark = proposal.note and proposal.mask.origin == Origin.BLANK
            if not is_mark:  # a mark on a cube is listed by its verdict
                entry = _describe_proposal(proposal, round_numbers)
                self._add_entry(
                    _get_row_key(Proposal, proposal.id),
                    entry,
                    _get_row_key(Round, proposal.round_id),
                )
        verdicts = self._session.scalars(
            select(Verdict)
            .join(Verdict.proposal)
            .where(proposal_filter)
            .options(joinedload(Verdict.mask))
        ).all()
        undone_ids = {verdict.undoes_id for verdict in verdicts}
        for verdict in _track_rows(verdicts, "Reading verdicts", self._progress):
            user_name = self._user_names[verdict.user_id]
            entry = _describe_verdict(verdict, self._project, user_name, verdict.id in undone_ids)
            self._add_entry(
                _get_row_key(Verdict, verdict.id),
                entry,
                _get_row_key(Proposal, verdict.proposal_id),
            )

    def _add_round_uses(self, source_keys: Mapping[int | None, RowKey]) -> None:
        query = (
            select(RoundImage, Mask).outerjoin(Mask).where(RoundImage.image_id.in_(self._image_ids))
        )
        rows = self._session.execute(query).all()
        for round_image, mask in _track_rows(rows, "Reading rounds", self._progress):
            round_ = self._rounds_by_id[round_image.round_id]
            model_noun = "model" if round_.number else "draft model"
            entry = AuditEntry(
                round_.created_at,
                round_image.image_id,
                _ROLE_EVENTS[round_image.role],
                round_number=round_.number,
                mask=mask,
                note=f"{round_.record['learner']}, {model_noun} {round_.model_sha256[:12]}",
            )
            source_key = source_keys.get(round_image.mask_id, _get_row_key(Label, None))
            self._add_entry(_get_row_key(Round, round_.id), entry, source_key)


def get_image_history(
    home: Home, project: Project, image_id: int, viewer_id: int
) -> tuple[list[AuditEntry], bool]:
    """Return the entries that the user `viewer_id` may see, and whether the view is blinded.

    While an image awaits independent readers, other users' verdicts and earlier masks are hidden.
    """
    with home.read() as session:
        entries = _TimelineBuilder(session, project, image_id, ignore_progress).build()
        if session.get_one(Image, image_id).split == Split.TEST:
            # A model's mask would bias whoever draws the ground truth.
            entries = [
                entry
                for entry in entries
                if not (entry.mask and entry.mask.origin in MODEL_ORIGINS)
            ]
        open_proposal = session.scalar(
            select(Proposal).where(
                Proposal.image_id == image_id, Proposal.state == ProposalState.OPEN
            )
        )
        if open_proposal is None or (
            open_proposal.required_verdicts == 1 and open_proposal.mask.origin != Origin.BLANK
        ):
            return entries, False
        viewer_name = get_user_names(session)[viewer_id]
    visible_entries = [
        entry
        for entry in entries
        if entry.user_name == viewer_name or not (entry.mask or entry.verdict or entry.is_undone)
    ]
    return visible_entries, True


def build_audit_table(home: Home, project: Project, progress: Progress = ignore_progress) -> bytes:
    """Return the project's audit trail as CSV, oldest entry first."""
    with home.read() as session:
        entries = _TimelineBuilder(session, project, None, progress).build()
        query = select(Image.id, Image.name, Image.patient).where(Image.project_id == project.id)
        cells_by_image_id = {row.id: (row.name, row.patient) for row in session.execute(query)}
    rows = (
        [
            entry.created_at.isoformat(" ", "seconds"),
            *cells_by_image_id.get(entry.image_id, (None, None)),
            entry.event,
            entry.user_name,
            entry.round_number,
            entry.mask and entry.mask.sha256,
            entry.mask and entry.mask.origin,
            entry.seconds,
            entry.note,
            entry.criteria_version,
            " | ".join(entry.criteria),
        ]
        for entry in _track_rows(entries, "Writing the audit trail", progress)
    )
    return write_table(_AUDIT_COLUMNS, rows)


def build_pseudonym_table(home: Home, project: Project) -> bytes:
    """Return a CSV of the pseudonyms of the project's photos, patients, members and readers."""
    query = select(Image.sha256, Image.name, Image.patient).where(Image.project_id == project.id)
    with home.read() as session:
        image_rows = session.execute(query).all()
        user_names = get_user_names(session)
        user_ids = {*session.scalars(select(Member.user_id).where(Member.project_id == project.id))}
        user_ids |= {
            user_id
            for project_id, user_id in list_contributions(session)
            if project_id == project.id
        }
    readers = [
        name for user_id, name in user_names.items() if user_id in user_ids or is_home_owner(name)
    ]
    patients = sorted({row.patient for row in image_rows if row.patient})
    return write_table(
        ["pseudonym", "stands_for"],
        [
            *((pseudonyms.hash_image(project, row.sha256), row.name) for row in image_rows),
            *((pseudonyms.hash_patient(project, name), name) for name in patients),
            *((pseudonyms.hash_reader(project, name), name) for name in readers),
        ],
    )
