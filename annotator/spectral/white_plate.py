"""Calibrate an imported cube with a white plate that a user marks in it."""

from pydantic import JsonValue

from annotator.projects.audit_events import record_event
from annotator.spectral.calibration import apply_white_plate
from annotator.spectral.cube import Cube, CubeInfo, StoredArray, get_bands
from annotator.spectral.diagnostics import CubeFileError
from annotator.spectral.persistence import build_colour_view, record_cube
from annotator.spectral.region_annotation import get_editable_image
from annotator.storage.garbage_collection import protect_from_gc
from annotator.storage.home import Home
from annotator.storage.models import EventType, Image, Project
from learner.ops.mask_editing import Box


def mark_white_plate(
    home: Home, project: Project, image: Image, user_id: int, box: Box, reflectance: float
) -> None:
    """Recalibrate `image` with the plate in `box`, whose `reflectance` is from 0 to 1."""
    assert image.cube
    with protect_from_gc(home):
        info = CubeInfo(**image.cube)
        # An earlier plate is not opened, so that marking it again replaces a damaged one.
        cube = Cube(info, info.raw.open(home), dark=info.dark.open(home) if info.dark else None)
        try:
            cube = apply_white_plate(cube, box, reflectance)
        except CubeFileError as error:
            raise CubeFileError(error.fault, f"The cube was not changed: {error}.") from error
        assert cube.white is not None
        StoredArray.from_values(cube.white, home)
        view = build_colour_view(cube, get_bands(project))
        view_sha256 = home.files.put(view.png)
        with home.write(project) as session:
            row = get_editable_image(session, image.id)
            record_cube(session, row, cube.info, view_sha256, view.thumbnail)
            details: dict[str, JsonValue] = {
                "white plate": [round(coordinate) for coordinate in box],
                "reflectance": reflectance,
            }
            record_event(session, project.id, user_id, EventType.CALIBRATED, details, image.id)
