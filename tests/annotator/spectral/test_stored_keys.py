"""The JSON of released homes keeps its keys, whatever the fields' names in code."""

import pytest

from annotator.spectral.bands import Resampling
from annotator.spectral.cube import CubeInfo, get_bands
from annotator.spectral.protocol.records import get_piece_record, list_pieces
from tests.cubes import open_released_cubes
from tests.support import get_images


@pytest.fixture
def released_project(tmp_path):
    return open_released_cubes(tmp_path)


def test_released_bands_round_trip(released_project):
    _, project = released_project
    bands = get_bands(project)
    assert bands.band_indices == project.bands["places"]
    assert bands.model_dump() == project.bands


def test_released_cube_info_round_trips(released_project):
    for image in get_images(*released_project).values():
        info = CubeInfo(**image.cube)
        assert info.saturation_value == image.cube["ceiling"] > 0
        assert info.model_dump(mode="json") == image.cube


def test_released_piece_records_round_trip(released_project):
    home, project = released_project
    with home.read() as session:
        pieces = list_pieces(session, project.id)
    assert pieces
    assert [get_piece_record(piece).model_dump() for piece in pieces] == [
        piece.record for piece in pieces
    ]


def test_interpolating_resampling_reads_stored_keys():
    resampling = Resampling.model_validate({"low": [0], "high": [1], "weight": [0.25]})
    assert (resampling.upper_indices, resampling.upper_weights) == ([1], [0.25])
