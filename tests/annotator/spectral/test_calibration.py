"""Calibration with references and white plates."""

import numpy as np
import pytest

from annotator.rounds.snapshot import take_snapshot
from annotator.spectral.diagnostics import CubeFault, CubeNote
from annotator.spectral.white_plate import mark_white_plate
from annotator.utils.errors import ConflictError
from tests.cubes import (
    add_cubes,
    find_note,
    generate_raw_counts,
    get_causes,
    read_cube_values,
    write_envi,
)
from tests.support import get_images, get_owner_id


def test_references_correct_uneven_illumination(home, spectral_project, input_directory):
    illumination = np.linspace(1000, 3000, 8)[:, None] * np.linspace(0.5, 1, 21)
    expected = np.random.default_rng(0).uniform(0.1, 0.9, (6, 8, 21))
    raw = np.uint16(np.round(100 + expected * illumination))
    raw[0, 0, 5], raw[1, 1], raw[2, 2, 3] = 4095, 0, 0
    write_envi(input_directory / "capture/skin.hdr", raw, header={"data ignore value": 0})
    write_envi(
        input_directory / "capture/WHITEREF_skin.hdr", np.float32([100 + illumination] * 3), None
    )
    write_envi(input_directory / "darkReference.hdr", np.full((4, 8, 21), 100, np.uint16))
    report = add_cubes(home, spectral_project, input_directory)
    expected[0, 0], expected[1, 1], expected[2, 2, 3] = np.nan, np.nan, expected[2, 2, 2]
    assert np.allclose(
        read_cube_values(home, spectral_project), expected, atol=1.1e-3, equal_nan=True
    )
    assert report.photos == 1
    assert find_note(report, CubeNote.SATURATED_PIXELS)
    assert get_images(home, spectral_project)["capture/skin.hdr"].cube["saturated"] == 1
    report = add_cubes(
        home,
        spectral_project,
        input_directory / "capture/skin.hdr",
        white=input_directory / "darkReference.hdr",
        dark=input_directory / "darkReference.hdr",
    )
    assert get_causes(report.problems) == {"skin.hdr": CubeFault.DARK_WHITE}


def test_repeated_import_keeps_calibration_by_default(
    home, spectral_project, input_directory, tmp_path
):
    def write_reference(path, level):
        return write_envi(path, np.full((4, 8, 21), level, np.uint16))

    write_envi(input_directory / "a.hdr", generate_raw_counts())
    write_reference(input_directory / "whiteReference.hdr", 3000)
    add_cubes(home, spectral_project, input_directory, white_reflectance=0.5)
    assert not add_cubes(home, spectral_project, input_directory).notes
    write_reference(input_directory / "darkReference.hdr", 100)
    add_cubes(home, spectral_project, input_directory)
    assert np.allclose(
        read_cube_values(home, spectral_project), (generate_raw_counts() - 100) / 5800
    )
    add_cubes(
        home,
        spectral_project,
        input_directory / "a.hdr",
        white=write_reference(tmp_path / "other.hdr", 3600),
    )
    assert find_note(add_cubes(home, spectral_project, input_directory), CubeNote.CALIBRATION_KEPT)
    assert np.allclose(
        read_cube_values(home, spectral_project), (generate_raw_counts() - 100) / 7000
    )


def test_snapshot_refuses_mixed_calibration(home, spectral_project, input_directory):
    raw = generate_raw_counts()
    raw[:2, :3] = 3000
    np.savez(
        input_directory / "a.npz",
        cube=np.float32(generate_raw_counts(1) / 4000),
        gt=np.eye(6, 8, dtype=int),
    )
    write_envi(input_directory / "b.hdr", raw)
    report = add_cubes(home, spectral_project, input_directory, masks=input_directory)
    assert "b.hdr" in find_note(report, CubeNote.MIXED_CALIBRATION).reason
    with pytest.raises(ConflictError) as raised:
        take_snapshot(home, spectral_project)
    assert raised.value.resource == "calibration"
    mark_white_plate(
        home,
        spectral_project,
        get_images(home, spectral_project)["b.hdr"],
        get_owner_id(home),
        (0, 0, 3, 2),
        0.5,
    )
    assert np.allclose(read_cube_values(home, spectral_project, "b.hdr"), raw / 6000)
    assert len(take_snapshot(home, spectral_project).training) == 1


def test_valid_reference_overrides_header_scale(home, spectral_project, input_directory):
    cube = write_envi(
        input_directory / "a.hdr",
        generate_raw_counts(),
        header={"reflectance scale factor": 1, "tint": 10},
    )
    for value, exposure, expected_faults in [
        (4000, 5, [CubeFault.EXPOSURE_MISMATCH]),
        (4095, 10, [CubeFault.SATURATED_WHITE]),
        (4000, 10, []),
    ]:
        write_envi(
            input_directory / "white.hdr",
            np.full((2, 8, 21), value, np.uint16),
            header={"tint": exposure},
        )
        problems = add_cubes(home, spectral_project, cube).problems
        assert [problem.cause.fault for problem in problems] == expected_faults
    assert np.allclose(read_cube_values(home, spectral_project), generate_raw_counts() / 4000)
    add_cubes(home, spectral_project, cube, white_reflectance=0.5)
    assert np.allclose(read_cube_values(home, spectral_project), generate_raw_counts() / 8000)
    unreferenced_cube = write_envi(input_directory / "alone/b.hdr", generate_raw_counts(1))
    report = add_cubes(home, spectral_project, unreferenced_cube, white_plate=(99, 99, 104, 104))
    assert get_causes(report.problems) == {"b.hdr": CubeFault.PLATE_TOO_SMALL}
