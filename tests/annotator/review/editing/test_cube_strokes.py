"""Guided strokes on a region of a generated cube, through the service."""

import numpy as np
import pytest

from annotator.review.editing import operations
from annotator.review.editing.sam_client import SamClient
from annotator.spectral.protocol.constraints import ProtocolConflictError
from tests.annotator.review.helpers import edit_mask
from tests.cubes import add_cubes, import_protocol_rows, propose_region, write_envi
from tests.support import get_images


@pytest.fixture
def proposal(home, spectral_project, input_directory):
    """A burn spans columns 10 to 49, across two pieces. The region has its first 10 columns."""
    values = np.random.default_rng(0).integers(2000, 2100, (40, 60, 21)).astype(np.uint16)
    values[10:30, 10:50, :10] //= 3
    add_cubes(home, spectral_project, write_envi(input_directory / "a.hdr", values))
    header = "animal,piece,temperature,cube,x,y,width,height"
    import_protocol_rows(
        home, spectral_project, header, "P,1,200,a,0,0,34,40", "P,2,150,a,34,0,26,40"
    )
    region = np.zeros((40, 60), np.uint8)
    region[10:30, 10:20] = spectral_project.classes.index("200 °C") + 1
    cube = get_images(home, spectral_project)["a.hdr"]
    return propose_region(home, spectral_project, cube, region)


def draw_burn_stroke(home, project, proposal, column):
    class_id = project.classes.index("200 °C") + 1
    stroke = operations.Guide(points=[(column, 14), (column, 26)], class_id=class_id)
    return edit_mask(SamClient(home), project, proposal, stroke).mask == class_id


def test_stroke_spreads_through_alike_spectra_up_to_other_piece(home, spectral_project, proposal):
    is_burn = draw_burn_stroke(home, spectral_project, proposal, column=30)
    assert is_burn[12:28, 10:34].all()
    assert not (is_burn[:, 34:].any() or is_burn[:8].any() or is_burn[32:].any())


def test_stroke_inside_other_piece_is_refused(home, spectral_project, proposal):
    with pytest.raises(ProtocolConflictError):
        draw_burn_stroke(home, spectral_project, proposal, column=40)
