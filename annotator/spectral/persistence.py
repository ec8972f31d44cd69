"""Store a cube's metadata, colour view and file references on its image row."""

from dataclasses import dataclass

from sqlalchemy import delete
from sqlalchemy.orm import Session

from annotator.imaging import image_io
from annotator.spectral.bands import Bands
from annotator.spectral.cube import Cube, CubeInfo
from annotator.spectral.rendering import render_colour_view
from annotator.storage.models import Attachment, Image


@dataclass(frozen=True)
class ColourView:
    png: bytes
    thumbnail: bytes


def build_colour_view(cube: Cube, bands: Bands) -> ColourView:
    png, pixels = render_colour_view(cube, bands)
    return ColourView(png, image_io.compute_thumbnail(pixels))


def record_cube(
    session: Session, image: Image, info: CubeInfo, view_sha256: str, thumbnail: bytes
) -> None:
    """Set the cube's metadata and view on `image`, and replace its file attachments."""
    image.cube = info.model_dump()
    image.sha256 = view_sha256
    image.thumbnail = thumbnail
    session.add(image)
    session.flush()
    session.execute(
        delete(Attachment).where(Attachment.image_id == image.id, Attachment.kind == "cube")
    )
    session.add_all(
        Attachment(image_id=image.id, kind="cube", sha256=sha256) for sha256 in info.file_hashes
    )
