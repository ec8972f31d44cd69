"""A mask that an import has read and not yet recorded."""

from dataclasses import dataclass, field

from annotator.datasets.importing.mask_validation import Polarity
from annotator.imaging.masks import Colour
from annotator.storage.models import Origin


@dataclass
class StagedMask:
    name: str
    sha256: str
    origin: Origin
    author: str | None = None  # where several people drew on the photo
    palette: dict[int, Colour] = field(default_factory=dict)  # if it gave the class numbers
    polarity: Polarity | None = None  # where it is in question
    background_error: str | None = None  # to report if its class numbers may start at 1
    names_current_classes: bool = False  # by its provenance record
    is_edited: bool = False  # its file says where it came from, and its pixels have changed since
    # Of a model's mask, the people whose verdict it carries. None: it is unreviewed. Empty: it was
    # accepted, and its file does not say by whom.
    accepted_by: list[str] | None = None
    model_sha256: str | None = None  # of the model that made it, if its file says
    # Of an unedited export of this project: the stored mask that it was written from. It differs
    # from `sha256` where the format only approximates, as polygons do.
    exported_sha256: str | None = None
