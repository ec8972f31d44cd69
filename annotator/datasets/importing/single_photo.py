"""Import one uploaded photo, and return its row."""

from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import select

from annotator.datasets.importing.options import ImportOptions
from annotator.datasets.importing.photo_validation import decode_new_photo
from annotator.datasets.importing.uploads import import_upload, store_upload_file
from annotator.projects.modality import Capability, require_capability
from annotator.storage.blob_store import hash_bytes
from annotator.storage.home import Home
from annotator.storage.models import Image, Project
from annotator.utils.errors import FileFormatError

_VALIDATION_SIDE = 256  # pixels


@dataclass(frozen=True)
class ImportedPhoto:
    image: Image
    is_new: bool
    notes: list[str]


def import_photo(
    home: Home, project: Project, name: str, content: bytes, options: ImportOptions
) -> ImportedPhoto:
    """Import the file `content` as `name`. Raise `FileFormatError` if it is refused."""
    require_capability(project, Capability.PHOTO_IMPORT)
    try:
        decode_new_photo(content, _VALIDATION_SIDE)  # an import would also unpack an archive
    except FileFormatError as error:
        raise FileFormatError(error.reason, name) from error
    upload_id = uuid4()
    filename = name.replace("\\", "/").rpartition("/")[2]  # a directory could name a test set
    store_upload_file(home, project, upload_id, "photos", filename, content)
    report = import_upload(home, project, upload_id, options)
    query = select(Image).where(Image.project_id == project.id, Image.sha256 == hash_bytes(content))
    with home.read() as session:
        image = session.scalar(query)
    reasons = [diagnostic.reason for diagnostic in (*report.problems, *report.notes)]
    if image is None:
        reason = "; ".join(reasons) or "it is an exported copy of a photo that the project has"
        raise FileFormatError(reason, name)
    return ImportedPhoto(image, bool(report.photos), reasons)
