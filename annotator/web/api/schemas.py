"""The API's request and response bodies. Their docstrings appear in the OpenAPI document."""

from typing import Annotated, Literal

from pydantic import BaseModel, InstanceOf, JsonValue, RootModel, WithJsonSchema
from werkzeug.datastructures import FileStorage

from annotator.formats.provenance import ReviewStatus
from annotator.formats.registry import DEFAULT_FORMAT
from annotator.jobs.records import JobStatus
from annotator.review.project_status import Status
from annotator.review.project_summary import ProjectSummary
from annotator.storage.models import Split
from learner.core.registry import DEFAULT_LEARNER


class _Schema(BaseModel, extra="forbid", use_attribute_docstrings=True):
    pass


class Error(_Schema):
    error: str
    """The message, for a person."""
    is_permanent: bool = False
    """True if sending the same request again will not help."""


class ProjectList(RootModel[list[ProjectSummary]]):
    pass


class ProjectStatus(RootModel[Status]):
    """The counts of `annotator status --json`."""


class PhotoUpload(_Schema):
    photo: Annotated[
        InstanceOf[FileStorage], WithJsonSchema({"type": "string", "format": "binary"})
    ]
    """One photo, in any format that an import reads."""
    patient: str = ""
    """The patient's ID. It keeps a test patient's photos out of training."""


class Photo(_Schema):
    id: int
    name: str
    width: int
    height: int
    split: Split
    is_new: bool
    """False if the project already had this file."""
    notes: list[str]
    mask_url: str


class PhotoMask(_Schema):
    status: ReviewStatus
    """`unreviewed`: a model's mask without a verdict. `accepted`: a model's mask that a person
    accepted. `person`: a person made it."""
    round: int | None
    """The round whose model proposed it. Null for a draft model, or if no model did."""
    classes: list[str]
    """The names of the class numbers 1, 2, and so on."""
    scale: Literal["ruler", "marker", "none"]
    unit: Literal["cm", "px"]
    """The unit of lengths; the area is in its square. `px` if the photo has no scale."""
    parts: int
    area: float
    perimeter: float
    length: float
    width: float
    class_shares: dict[str, float]
    """Each class's fraction of the area."""
    fingerprint: str
    """Changes when the mask does. The PNG contains it too."""
    png_url: str


class RoundRequest(_Schema):
    learner: str = DEFAULT_LEARNER
    settings: dict[str, JsonValue] = {}
    """The values of `round next --set`."""
    seed: int = 0


class ExportRequest(_Schema):
    format: str = DEFAULT_FORMAT
    """As for `export --format`."""
    publish: bool = False
    """De-identify the export, as `export --publish` does."""


class Job(_Schema):
    id: str
    kind: str
    status: JobStatus
    is_active: bool
    """True while it is queued or running."""
    message: str
    """The progress, or the error."""
    fraction: float | None
    """The completed fraction of the current stage."""
    result: JsonValue
    """For a round, `{"round": NUMBER}`. For an export, `{"notes": [TEXT]}`."""
    url: str
    download_url: str | None
    """Set when an export has succeeded. The file is kept for an hour."""
