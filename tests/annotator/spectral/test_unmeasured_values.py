"""Values that were not measured are never shown or exported as if they were."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

from annotator.datasets.exporting import export_folder
from annotator.spectral.diagnostics import CubeNote
from annotator.spectral.rendering import compute_class_spectra, get_spectrum, render_band_view
from tests.cubes import (
    add_cubes,
    generate_raw_counts,
    import_protocol_rows,
    mark_box,
    read_cube_values,
    write_envi,
)
from tests.support import get_images


def export_rows(home, spectral_project, tmp_path):
    export_folder(home, spectral_project, tmp_path / "export")
    with (tmp_path / "export/spectra/a.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file)), np.load(tmp_path / "export/spectra/a.npz")


def import_with_white(home, spectral_project, input_directory, white):
    write_envi(input_directory / "a.hdr", generate_raw_counts())
    write_envi(input_directory / "whiteReference.hdr", white)
    write_envi(input_directory / "darkReference.hdr", np.full((4, 8, 21), 100, np.uint16))
    return add_cubes(home, spectral_project, input_directory)


def test_export_omits_burn_quantities_outside_burn(
    home, spectral_project, input_directory, tmp_path
):
    add_cubes(home, spectral_project, write_envi(input_directory / "a.hdr", generate_raw_counts()))
    header = "animal,piece,temperature,duration,force (N),depth (µm),cube,x,y,width,height"
    import_protocol_rows(home, spectral_project, header, "P,1,200,6,5,900,a,0,0,6,6")
    mark_box(home, spectral_project, (0, 0, 8, 1), "not skin")
    mark_box(home, spectral_project, (0, 1, 6, 6), "unburnt skin")
    mark_box(home, spectral_project, (2, 2, 4, 4), "200 °C")
    rows, arrays = export_rows(home, spectral_project, tmp_path)
    columns = ["class", "piece", "temperature (°C)", "duration (s)", "force (N)", "depth (µm)"]
    assert {tuple(row[name] for name in columns) for row in rows} == {
        ("200 °C", "1", "200.0", "6.0", "5.0", "900.0"),
        ("unburnt skin", "1", "", "", "", ""),
        ("not skin", "1", "", "", "", ""),
        ("not skin", "", "", "", "", ""),
    }
    for name in ("temperature_c", "duration_s", "force_n", "depth_um"):
        assert np.array_equal(np.isfinite(arrays[name]), arrays["label"] > 2)


@pytest.mark.parametrize(
    ("unlit", "ranges"),
    [([0, 1, 20], "400–430, 1000 nm"), ([16, 17, 18, 19, 20], "880–1000 nm")],
)
@pytest.mark.parametrize("white_levels", [[50], [100], [99, 101]])
def test_unlit_bands_have_no_values(
    home, spectral_project, input_directory, tmp_path, unlit, ranges, white_levels
):
    white = np.full((4, 8, 21), 3100, np.uint16)
    white[..., unlit] = np.resize(white_levels, 8)[:, None]
    [note] = import_with_white(home, spectral_project, input_directory, white).notes
    assert note.cause == CubeNote.UNLIT_BANDS
    assert ranges in note.reason
    mark_box(home, spectral_project, (0, 0, 8, 6), "not skin")
    image = get_images(home, spectral_project)["a.hdr"]
    expected = (generate_raw_counts() - 100) / 3000
    expected[..., unlit] = np.nan

    def assert_equal(actual, expected):
        np.testing.assert_allclose(np.array(actual, float), expected, rtol=1e-4)

    assert_equal(get_spectrum(home, image, 1, 2)[0], expected[2, 1])
    [class_spectrum] = compute_class_spectra(home, spectral_project, image)
    assert_equal(class_spectrum.mean, expected.mean((0, 1)))
    rows, arrays = export_rows(home, spectral_project, tmp_path)
    assert_equal(arrays["spectra"], expected.reshape(-1, 21))
    assert [index for index, cell in enumerate([*rows[0].values()][-21:]) if not cell] == unlit
    stripes = np.asarray(Image.open(io.BytesIO(render_band_view(home, image, unlit[0]))))
    assert stripes.min() < 50 and stripes.max() > 200
    assert np.isfinite(
        read_cube_values(home, spectral_project)
    ).all()  # a learner still gets every pixel


def test_unlit_detector_element_affects_only_its_column(home, spectral_project, input_directory):
    white = np.full((4, 8, 21), 3100, np.uint16)
    white[:, 3, 10] = 0
    [note] = import_with_white(home, spectral_project, input_directory, white).notes
    assert "700 nm" in note.reason
    mark_box(home, spectral_project, (0, 0, 8, 6), "not skin")
    image = get_images(home, spectral_project)["a.hdr"]
    assert [get_spectrum(home, image, x, 0)[0].count(None) for x in (2, 3)] == [0, 1]
    expected_mean = np.delete((generate_raw_counts()[..., 10] - 100) / 3000, 3, axis=1).mean()
    assert compute_class_spectra(home, spectral_project, image)[0].mean[10] == pytest.approx(
        expected_mean, rel=1e-4
    )
