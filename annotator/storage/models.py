"""The database's tables.

Masks, labels, verdicts and rounds are append-only, except for erasure. `Image.label_id`,
`Image.split`, review assignments and proposal states are derived from that history, and stored so
that pages need not replay it. Where a column's stored name differs from its attribute, `key` makes
Core statements use the attribute's name too.
"""

import uuid
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar, TypedDict

from sqlalchemy import (
    JSON,
    BigInteger,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


def get_utc_now() -> datetime:
    """Return the UTC time as a naive datetime, because SQLite stores no time zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def generate_key() -> str:
    return uuid.uuid4().hex


OWNER_NAME = "owner"  # the account of the home's owner, which the command line uses


class Split(StrEnum):
    POOL = "pool"
    VALIDATION = "validation"
    TEST = "test"
    WITHHELD = "withheld"  # a near duplicate of a test photo, or a photo of a test patient
    SET_ASIDE = "set aside"


ACTIVE_SPLITS = (Split.POOL, Split.VALIDATION)


class Origin(StrEnum):
    IMPORTED = "imported"  # made by a person in another tool
    DRAWN = "drawn"  # drawn by a person, from a blank mask
    BOXED = "boxed"  # drawn by a person, with SAM prompts
    CORRECTED = "corrected"  # a model's mask that a person changed
    MODEL = "model"
    BLANK = "blank"  # an empty mask, for a person to annotate
    COMPOSED = "composed"  # a cube's label, from its regions


HUMAN_ORIGINS = (Origin.IMPORTED, Origin.DRAWN, Origin.BOXED)  # a model may be scored on these
MODEL_ORIGINS = (Origin.MODEL, Origin.CORRECTED)


class Decision(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    SKIP = "skip"
    UNDO = "undo"


class ProposalState(StrEnum):
    OPEN = "open"
    ACCEPTED = "accepted"
    CORRECTED = "corrected"  # a changed mask was accepted in its place
    REJECTED = "rejected"
    DISPUTED = "disputed"  # its readers disagree
    REPLACED = "replaced"


class VerdictSource(StrEnum):
    PAGE = "page"
    IMPORT = "import"  # a reader's imported mask
    MARK = "mark"  # a region marked on a cube
    RULING = "ruling"  # an adjudicator's decision
    LABEL_STUDIO = "Label Studio"
    TABLE = "table"  # a response table from Deepskin's validator
    EXPORT = "export"  # given elsewhere, and carried by an imported export


# The sources whose verdicts judge a mask that was shown to the reader.
REVIEW_SOURCES = (VerdictSource.PAGE, VerdictSource.LABEL_STUDIO, VerdictSource.TABLE)


class EventType(StrEnum):
    SET_ASIDE = "set aside"
    RESTORED = "brought back"
    SCALE_SET = "scale set"
    CALIBRATED = "calibrated"
    COPIED = "copy made"
    ERASED = "erased"
    RELEASED = "version published"
    REDACTED = "redacted"
    REDACTION_REMOVED = "redaction removed"
    CRITERIA_CHANGED = "criteria changed"
    CLASSES_CHANGED = "classes changed"
    READERS_CHANGED = "readers changed"
    INVITED = "invited"
    PASSWORD_RESET = "password reset"
    ROLE_CHANGED = "role changed"
    MEMBER_ADDED = "member added"
    MEMBER_REMOVED = "member removed"
    DISABLED = "disabled"
    ENABLED = "enabled"
    RENAMED = "project renamed"
    TOKEN_CREATED = "API token created"
    TOKEN_REVOKED = "API token revoked"


class RoundRole(StrEnum):
    """How a round used a photo."""

    TRAIN = "train"
    UNLABELLED = "unlabelled"  # trained on, without a mask
    VALIDATION = "validation"
    TEST = "test"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON,
        int: BigInteger().with_variant(Integer, "sqlite"),  # only INTEGER is a rowid in SQLite
        **{
            enum_class: Enum(
                enum_class,
                native_enum=False,
                length=20,
                values_callable=lambda members: [member.value for member in members],
            )
            for enum_class in (
                Split,
                Origin,
                Decision,
                ProposalState,
                VerdictSource,
                EventType,
                RoundRole,
            )
        },
    }


_NO_ID_REUSE = {"sqlite_autoincrement": True}  # a page or a round may refer to an erased row


def _create_foreign_key(table: str, use_alter: bool = False) -> ForeignKey:
    """Reference `table.id`. The key is deferrable, so tables can be copied in any order."""
    return ForeignKey(f"{table}.id", deferrable=True, use_alter=use_alter)


class TimestampedModel(Base):
    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class User(TimestampedModel):
    __tablename__ = "users"

    name: Mapped[str]
    name_key: Mapped[str] = mapped_column(unique=True)  # normalized and case-folded
    is_owner: Mapped[bool] = mapped_column(default=False)  # the role in all of the user's projects
    disabled: Mapped[bool] = mapped_column(default=False)
    password_hash: Mapped[str | None]
    invitation_sha256: Mapped[str | None]
    invitation_expires_at: Mapped[datetime | None] = mapped_column(
        "invited_until", key="invitation_expires_at"
    )
    # Changes when all sign-ins are revoked, which also fails a sign-in that is in progress.
    session_key: Mapped[str] = mapped_column(default=generate_key, unique=True)

    projects: Mapped[list[Project]] = relationship(secondary="members", lazy="selectin")
    active_projects: Mapped[list[Project]] = relationship(
        secondary="members",
        primaryjoin="and_(User.id == Member.user_id, ~Member.disabled)",
        viewonly=True,
        lazy="selectin",
    )

    @property
    def is_home_owner(self) -> bool:
        return self.name_key == OWNER_NAME

    @property
    def role(self) -> str:
        return "owner" if self.is_owner else "reviewer"

    @property
    def account_status(self) -> str:
        if self.disabled or self.password_hash:
            return "disabled" if self.disabled else "active"
        if self.invitation_sha256 and self.invitation_expires_at:
            return "invited" if self.invitation_expires_at > get_utc_now() else "invitation expired"
        return "signs in by the printed link" if self.is_home_owner else "no password"


class Member(Base):
    __tablename__ = "members"

    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"), primary_key=True)
    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"), primary_key=True)
    disabled: Mapped[bool] = mapped_column(default=False)  # suspended in this project only


class SignIn(TimestampedModel):
    """A signed-in browser. Its cookie contains the token."""

    __tablename__ = "sign_ins"

    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"), index=True)
    token_sha256: Mapped[str] = mapped_column(unique=True)


class ApiToken(TimestampedModel):
    """A script's credential for the HTTP API, with the rights of `user_id`."""

    __tablename__ = "api_tokens"

    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"), index=True)
    name: Mapped[str] = mapped_column(unique=True)
    token_sha256: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime | None]


class DeletedProject(TimestampedModel):
    """A deleted project's `id`, which is never reused because URLs contain it."""

    __tablename__ = "deleted_projects"

    key: Mapped[str]
    pending_report: Mapped[dict[str, Any] | None]  # a ProjectDeletion, until its files are purged


class ClassChangeRecord(TypedDict):
    """One change of a project's classes. The keys are stored as JSON."""

    version: int  # `Project.class_version` before the change
    classes: list[str]  # the names before the change
    class_sets: list[list[int]]  # for each class id before, from 0: the ids that it may have after


class Project(TimestampedModel):
    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(unique=True)
    # Unique across homes, unlike `id`. Used in browser storage and in file names.
    key: Mapped[str] = mapped_column(default=generate_key)
    # The HMAC key for pseudonyms. It is never exported.
    secret: Mapped[str] = mapped_column(default=generate_key)
    kind: Mapped[str] = mapped_column(default="photo")
    preset: Mapped[str]
    classes: Mapped[list[str]]  # the names of class ids 1, 2, ...; 0 is background
    # Counts the additions, merges and splits of classes. A rename keeps the ids and the version.
    class_version: Mapped[int] = mapped_column(default=0)
    class_history: Mapped[list[ClassChangeRecord]] = mapped_column(JSON, default=list)
    criteria: Mapped[list[str]]
    criteria_history: Mapped[list[list[str]]] = mapped_column(JSON, default=list)  # oldest first
    model_round_id: Mapped[int | None] = mapped_column(
        _create_foreign_key("rounds", use_alter=True)
    )
    readers: Mapped[int] = mapped_column(default=1)  # verdicts that a new proposal needs
    pending: Mapped[int] = mapped_column(default=0)  # open proposals; see `pending_counter`
    round_due: Mapped[bool] = mapped_column(default=False)  # as of the queue's last ranking
    automatic_rounds: Mapped[bool] = mapped_column(default=False)  # a server starts them when due
    verdicts_until_ranking: Mapped[int] = mapped_column(default=0)
    bands: Mapped[dict[str, Any] | None]  # a spectral.bands.Bands, set by the first cube

    @property
    def criteria_version(self) -> int:
        """The version number of `criteria`, starting at 1."""
        return len(self.criteria_history) + 1

    @property
    def class_revision(self) -> int:
        """The number of changes of `classes`, including renames."""
        return len(self.class_history)

    @property
    def refined_class_version(self) -> int:
        """The class version after the latest addition or split of a class, or 0."""
        refinements = (
            change["version"] + 1
            for change in self.class_history
            if any(len(class_ids) > 1 for class_ids in change["class_sets"])
        )
        return max(refinements, default=0)

    def get_criteria(self, version: int) -> list[str]:
        return [*self.criteria_history, self.criteria][version - 1]


class SourceRecord(TypedDict):
    """One import of a photo: its path and patient. The keys are stored as JSON."""

    place: list[str]  # keyed hashes of the file's path, then of each parent directory
    root: str  # keyed hash of the imported path
    name: str
    test: bool  # imported as a test photo
    patient: str


class Image(TimestampedModel):
    """A photo, or a cube with its colour rendering as the photo."""

    __tablename__ = "images"
    __table_args__ = (
        UniqueConstraint("project_id", "sha256"),
        Index(None, "project_id", "split", "label_id"),
        # A covering index for the gallery's filters and search.
        Index(None, "project_id", "id", "split", "label_id", "name", "patient"),
        _NO_ID_REUSE,
    )

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"))
    sha256: Mapped[str]
    name: Mapped[str]  # the path within the imported directory
    other_names: Mapped[list[str]] = mapped_column(
        default=list
    )  # the names of byte-identical files
    stem: Mapped[str]  # its name in outputs; unique in the project, ignoring case
    width: Mapped[int]  # pixels, after applying the EXIF orientation
    height: Mapped[int]
    thumbnail: Mapped[bytes] = mapped_column(deferred=True)  # for near-duplicate detection
    # Shared by near duplicates. For a cube, the hash of its values.
    duplicate_group: Mapped[str] = mapped_column("copy_group", key="duplicate_group")
    patient: Mapped[str | None]
    other_patients: Mapped[list[str]] = mapped_column(default=list)  # those of identical files
    source_records: Mapped[list[SourceRecord]] = mapped_column(
        "filings", JSON, default=list, deferred=True, key="source_records"
    )
    details: Mapped[dict[str, Any]] = mapped_column(default=dict)  # the patients table's columns
    split: Mapped[Split] = mapped_column(default=Split.POOL)
    cube: Mapped[dict[str, Any] | None]  # a spectral.cube.CubeInfo
    former_split: Mapped[Split | None]  # the split to restore, while it is set aside
    # Its external validation cohort. `Split.TEST` protects such a photo, but it scores no round.
    cohort: Mapped[str | None]
    label_id: Mapped[int | None] = mapped_column(
        _create_foreign_key("labels", use_alter=True), index=True
    )
    # No foreign key, which SQLite cannot add to a table. `check_home` verifies it.
    partial_label_id: Mapped[int | None]

    # Its mask is complete, and numbered by the project's current classes.
    label: Mapped[Label | None] = relationship(foreign_keys=[label_id], post_update=True)
    # In place of `label`: one that predates a class that was added or split, and so is incomplete.
    partial_label: Mapped[Label | None] = relationship(
        primaryjoin="foreign(Image.partial_label_id) == Label.id", post_update=True, lazy="selectin"
    )

    @property
    def known_label(self) -> Label | None:
        """The complete or partial label. Read its mask through `get_class_mapping`."""
        return self.label or self.partial_label

    @property
    def source_label(self) -> Label | None:
        """`known_label` as it was given, before any conversion to other classes."""
        label = self.known_label
        return label.source if label and label.source_id else label

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


NO_WOUND_TOOL = "nothing here"  # in `Mask.tools`


class Mask(TimestampedModel):
    """A PNG of class ids, at its photo's size."""

    __tablename__ = "masks"

    image_id: Mapped[int] = mapped_column(_create_foreign_key("images"), index=True)
    sha256: Mapped[str]
    # The `Project.class_version` of its ids; see `class_version.assign_class_versions`.
    class_version: Mapped[int] = mapped_column(default=0)
    origin: Mapped[Origin]
    # The round whose model predicted it.
    round_id: Mapped[int | None] = mapped_column(_create_foreign_key("rounds"))
    # For a repair: the proposed mask that it is based on, and the tools in order of first use.
    base_id: Mapped[int | None] = mapped_column(_create_foreign_key("masks"), index=True)
    tools: Mapped[list[str]] = mapped_column(default=list)

    @property
    def is_no_wound(self) -> bool:
        """Whether a reader declared the photo clear, which is an outcome and not a repair."""
        return self.tools[-1:] == [NO_WOUND_TOOL]


class Label(TimestampedModel):
    """The assignment of a mask as its photo's label, by an import or by `verdict_id`."""

    __tablename__ = "labels"

    image_id: Mapped[int] = mapped_column(_create_foreign_key("images"), index=True)
    mask_id: Mapped[int] = mapped_column(_create_foreign_key("masks"), index=True)
    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"))
    verdict_id: Mapped[int | None] = mapped_column(_create_foreign_key("verdicts"), index=True)
    # It replaces earlier labels regardless of precedence: it was current in format 1, or it
    # corrects their origin.
    is_baseline: Mapped[bool] = mapped_column(default=False)
    # For a conversion to merged classes: the original, whose user, verdict and time it repeats.
    source_id: Mapped[int | None]

    mask: Mapped[Mask] = relationship(lazy="joined")
    source: Mapped[Label | None] = relationship(
        primaryjoin="foreign(Label.source_id) == remote(Label.id)",
        lazy="selectin",
        join_depth=4,  # also below `Proposal.image` and `Image.label`
    )

    @property
    def is_unreviewed(self) -> bool:
        """Whether it is a model's mask without a verdict. It stays until it is judged."""
        return self.verdict_id is None and self.mask.origin == Origin.MODEL


class Round(TimestampedModel):
    """A stored model: a round's, or a draft that proposes while the first round trains."""

    __tablename__ = "rounds"
    __table_args__ = (UniqueConstraint("project_id", "number"),)

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"))
    number: Mapped[int | None]  # None: a draft
    model_sha256: Mapped[str]
    onnx_sha256: Mapped[str | None]  # the graph of a model that was imported from a bundle
    class_version: Mapped[int] = mapped_column(default=0)  # of its model's outputs
    record: Mapped[dict[str, Any]]  # a rounds.records.RoundRecord
    # Whether its test or validation photos later proved to be related to its training photos.
    test_leak: Mapped[bool] = mapped_column(default=False)
    validation_leak: Mapped[bool] = mapped_column(default=False)
    learned_from_erased: Mapped[bool] = mapped_column(default=False)
    is_complete: Mapped[bool] = mapped_column(default=False)  # it has proposed for every photo

    def require_number(self) -> int:
        assert self.number is not None, "a draft has no number"
        return self.number


class RoundImage(Base):
    __tablename__ = "round_images"

    round_id: Mapped[int] = mapped_column(_create_foreign_key("rounds"), primary_key=True)
    image_id: Mapped[int] = mapped_column(
        _create_foreign_key("images"), primary_key=True, index=True
    )
    mask_id: Mapped[int | None] = mapped_column(_create_foreign_key("masks"), index=True)
    role: Mapped[RoundRole]
    # For a test photo, or a cube's held-out pixels, per class: the true positives, false positives
    # and false negatives.
    counts: Mapped[list[list[int]] | None] = mapped_column(JSON(none_as_null=True))


class InheritedHash(Base):
    """A file that a round's model learned from in another project, or in an earlier round."""

    __tablename__ = "inherited_hashes"

    round_id: Mapped[int] = mapped_column(_create_foreign_key("rounds"), primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True)


class Proposal(TimestampedModel):
    """A mask to review or, if the mask is blank, a photo to annotate."""

    __tablename__ = "proposals"
    __table_args__ = (
        Index(None, "project_id", "state", "remaining_verdicts", "rank", "id"),
        Index(None, "project_id", "state", "image_id"),
        Index(None, "round_id", "state"),
        _NO_ID_REUSE,
    )

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"))
    image_id: Mapped[int] = mapped_column(_create_foreign_key("images"), index=True)
    mask_id: Mapped[int] = mapped_column(_create_foreign_key("masks"), index=True)
    round_id: Mapped[int | None] = mapped_column(_create_foreign_key("rounds"))
    probabilities_sha256: Mapped[str | None]  # from which candidate masks are derived
    # An acceptance_model.ProposalFeatures.
    features: Mapped[dict[str, Any] | None] = mapped_column("signals", key="features")
    # The estimated probability that the mask is accepted unchanged.
    acceptance_probability: Mapped[float | None] = mapped_column(
        "chance", key="acceptance_probability"
    )
    rank: Mapped[float] = mapped_column(default=0)  # lowest first
    state: Mapped[ProposalState] = mapped_column(default=ProposalState.OPEN)
    required_verdicts: Mapped[int] = mapped_column("readers", key="required_verdicts")
    remaining_verdicts: Mapped[int] = mapped_column("missing", key="remaining_verdicts")
    # For a repair that needs more readers: the proposal that was repaired.
    parent_id: Mapped[int | None] = mapped_column(_create_foreign_key("proposals"), index=True)
    agreed_mask_id: Mapped[int | None] = mapped_column(_create_foreign_key("masks"), index=True)
    # For a cube's region: the protocol piece that contains it.
    piece_id: Mapped[int | None] = mapped_column(_create_foreign_key("pieces"))
    note: Mapped[str | None]  # shown to the reviewer
    from_file: Mapped[bool] = mapped_column("from_table", default=False)  # an imported model mask
    # Its mask is a partial label or an earlier proposal, converted when the classes changed.
    is_converted: Mapped[bool] = mapped_column(default=False)
    # Its mask is the photo's label, which stays until the verdicts go against it.
    is_second_look: Mapped[bool] = mapped_column(default=False)

    image: Mapped[Image] = relationship()
    mask: Mapped[Mask] = relationship(foreign_keys=[mask_id])
    round: Mapped[Round | None] = relationship()

    @property
    def is_imported_for_review(self) -> bool:
        """Whether its mask was imported to be reviewed."""
        is_proposed = self.round_id or self.parent_id or self.from_file or self.is_converted
        return not (is_proposed or self.mask.origin == Origin.BLANK)


class ReviewAssignment(Base):
    """One reader's lease, progress and draft for one proposal."""

    __tablename__ = "readings"

    proposal_id: Mapped[int] = mapped_column(_create_foreign_key("proposals"), primary_key=True)
    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"), primary_key=True)
    has_verdict: Mapped[bool] = mapped_column("judged", default=False, key="has_verdict")
    skip_count: Mapped[int] = mapped_column("skips", default=0, key="skip_count")
    # Until then the reader's page has the proposal loaded, and no round replaces it.
    lease_expires_at: Mapped[datetime | None] = mapped_column("held_until", key="lease_expires_at")
    # The proposal is on screen or next, so no other reader may preempt the lease.
    is_exclusive: Mapped[bool] = mapped_column("firm", default=False, key="is_exclusive")
    # The reader's unfinished repair: each drafts.DraftStep as a list, oldest first.
    repair_steps: Mapped[list[list[Any]] | None] = mapped_column(JSON(none_as_null=True))


class Verdict(TimestampedModel):
    __tablename__ = "verdicts"

    # The idempotency key, which the review page generates.
    key: Mapped[str] = mapped_column(default=generate_key, unique=True)
    proposal_id: Mapped[int] = mapped_column(_create_foreign_key("proposals"), index=True)
    # The proposed mask, or a repair of it.
    mask_id: Mapped[int] = mapped_column(_create_foreign_key("masks"), index=True)
    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"), index=True)
    decision: Mapped[Decision]
    source: Mapped[VerdictSource] = mapped_column(default=VerdictSource.PAGE)
    undoes_id: Mapped[int | None] = mapped_column(_create_foreign_key("verdicts"), index=True)
    milliseconds: Mapped[int | None]  # how long the mask was on screen
    criterion: Mapped[str | None]  # the criterion that a rejected mask failed
    criteria_version: Mapped[int | None]  # None if it was not recorded

    proposal: Mapped[Proposal] = relationship()
    mask: Mapped[Mask] = relationship()


class Piece(TimestampedModel):
    """One burnt piece of skin in the protocol."""

    __tablename__ = "pieces"

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"), index=True)
    record: Mapped[dict[str, Any]]  # a spectral.protocol.records.PieceRecord
    # The class that corresponds to its temperature.
    class_id: Mapped[int | None] = mapped_column("number", key="class_id")
    histology_sha256: Mapped[str | None]


class Attachment(TimestampedModel):
    """A cube's raw values or reference (`kind` "cube"), or a round's predicted mask."""

    __tablename__ = "attachments"

    image_id: Mapped[int] = mapped_column(_create_foreign_key("images"), index=True)
    kind: Mapped[str]
    sha256: Mapped[str]
    round_id: Mapped[int | None] = mapped_column(_create_foreign_key("rounds"))


class Event(TimestampedModel):
    __tablename__ = "events"
    __table_args__ = _NO_ID_REUSE

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"), index=True)
    image_id: Mapped[int | None] = mapped_column(_create_foreign_key("images"), index=True)
    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"))
    kind: Mapped[EventType]
    details: Mapped[dict[str, Any]]


class Release(TimestampedModel):
    """A numbered version of the published data set, in one format. It never changes."""

    __tablename__ = "releases"
    __table_args__ = (UniqueConstraint("project_id", "version", "format"),)

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"))
    version: Mapped[str]  # normalized
    format: Mapped[str]
    manifest_sha256: Mapped[str]
    record: Mapped[dict[str, Any]]  # a ReleaseRecord, which has only keyed hashes of photos


class LabelStudioLink(TimestampedModel):
    """A Label Studio project that is synced with a local project."""

    __tablename__ = "links"

    project_id: Mapped[int] = mapped_column(_create_foreign_key("projects"), index=True)
    url: Mapped[str]
    remote_id: Mapped[int]
    remote_created: Mapped[str]  # distinguishes projects that have the same id on different servers
    adopted: Mapped[bool] = mapped_column(default=False)  # created elsewhere, and never written to
    class_map: Mapped[str | None]
    # If adopted: the project's `class_revision` whose classes the remote labels name.
    class_revision: Mapped[int] = mapped_column(default=0)
    config: Mapped[str | None]  # the labelling configuration, as last sent
    # A hash of the local and remote state after the last complete sync.
    sync_hash: Mapped[str | None] = mapped_column("in_step", key="sync_hash")


class RemoteTask(Base):
    __tablename__ = "remote_tasks"

    link_id: Mapped[int] = mapped_column(_create_foreign_key("links"), primary_key=True)
    task_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    image_id: Mapped[int] = mapped_column(_create_foreign_key("images"), index=True)
    proposal_id: Mapped[int | None] = mapped_column(_create_foreign_key("proposals"), index=True)
    class_revision: Mapped[int] = mapped_column(default=0)  # the project's, when it was sent
    identity: Mapped[str]  # Label Studio reuses the id of a deleted task
    # Changes whenever the task does.
    revision: Mapped[str] = mapped_column("stamp", default="", key="revision")
    # By annotation id: a hash of its content, and the id of the resulting verdict, if any.
    annotations: Mapped[dict[str, Any]] = mapped_column(default=dict)


class ErasureNotice(TimestampedModel):
    """`image_id` is a copy of a photo that `user_id` could erase only from `project_id`."""

    __tablename__ = "erasure_notices"

    image_id: Mapped[int] = mapped_column(_create_foreign_key("images"), index=True)
    # None once that project is deleted: the copy must still be erased or kept.
    project_id: Mapped[int | None] = mapped_column(_create_foreign_key("projects"))
    user_id: Mapped[int] = mapped_column(_create_foreign_key("users"))


class Tombstone(Base):
    __tablename__ = "erased"

    tombstone: Mapped[str] = mapped_column(primary_key=True)  # see `annotator.projects.tombstones`
