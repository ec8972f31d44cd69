"""Resampling onto a project's bands."""

import numpy as np

from annotator.spectral.diagnostics import CubeFault
from tests.cubes import add_cubes, get_causes, read_cube_values, write_envi


def test_later_cubes_are_resampled_to_project_bands(home, spectral_project, input_directory):
    def generate_ramp(wavelengths, level):
        return np.float32(np.broadcast_to(level + np.array(wavelengths), (4, 5, len(wavelengths))))

    shuffled_wavelengths = [500, 400, 450, 600, 550, 650]
    bad_band_header = {"bbl": [1, 1, 1, 1, 1, 0]}
    write_envi(
        input_directory / "a.hdr",
        generate_ramp(shuffled_wavelengths, 0),
        shuffled_wavelengths,
        bad_band_header,
    )
    write_envi(
        input_directory / "b.hdr",
        generate_ramp(range(610, 380, -7), 1),
        np.arange(610, 380, -7) / 1000,
    )
    write_envi(input_directory / "c.hdr", generate_ramp(shuffled_wavelengths, 2), None)
    write_envi(input_directory / "d.hdr", generate_ramp([500, 550, 600], 3), [500, 550, 600])
    write_envi(input_directory / "e.hdr", generate_ramp([400, 650], 4), [400, 650])
    write_envi(input_directory / "f.hdr", generate_ramp(range(5), 5), None)
    causes = get_causes(add_cubes(home, spectral_project, input_directory).problems)
    for level, name in enumerate("abc"):
        assert np.allclose(
            read_cube_values(home, spectral_project, f"{name}.hdr") - level, range(400, 601, 50)
        )
    assert causes == {
        "d.hdr": CubeFault.BAND_RANGE,
        "e.hdr": CubeFault.BAND_GAP,
        "f.hdr": CubeFault.BAND_COUNT,
    }
