"""Finding and reading cube files."""

import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image
from spectral.io import envi as reference_envi

from annotator.formats import envi
from annotator.formats.errors import MalformedFileError
from annotator.projects.repository import create_project
from annotator.spectral.bands import Bands
from annotator.spectral.diagnostics import CubeFault, CubeNote
from annotator.spectral.protocol.records import PieceRecord
from annotator.utils.errors import FileFormatError
from tests.cubes import (
    WAVELENGTHS_NM,
    add_cubes,
    find_note,
    generate_raw_counts,
    get_causes,
    read_cube_values,
    write_envi,
    write_tivita,
)
from tests.support import (
    SHARED_DATA,
    get_images,
    get_labels,
    needs_shared,
    save_image,
)

REAL_ENVI_DIRECTORY = SHARED_DATA / "as_saved" / "envi"


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize(("byteorder", "ext"), [(0, ".raw"), (1, ""), (1, ".DAT")])
def test_import_reads_every_envi_layout(
    home, spectral_project, input_directory, interleave, byteorder, ext
):
    write_envi(
        input_directory / "a.hdr",
        generate_raw_counts(),
        interleave=interleave,
        byteorder=byteorder,
        ext=ext,
    )
    assert not add_cubes(home, spectral_project, input_directory).problems
    assert np.array_equal(read_cube_values(home, spectral_project), generate_raw_counts())


def test_import_reads_windows_header_with_offset(home, spectral_project, input_directory):
    header = write_envi(
        input_directory / "a.hdr",
        generate_raw_counts(),
        WAVELENGTHS_NM / 1000,
        {"wavelength units": "um"},
    )
    text = header.read_text().replace("offset = 0", "offset = 16").replace("samples", "Samples ")
    header.write_bytes(
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode().replace(b"= um", b"= \xb5m")
    )
    (input_directory / "a.img").write_bytes(bytes(16) + (input_directory / "a.img").read_bytes())
    add_cubes(home, spectral_project, input_directory / "a.img")
    assert np.array_equal(read_cube_values(home, spectral_project), generate_raw_counts())
    assert spectral_project.bands["wavelengths"] == pytest.approx(WAVELENGTHS_NM)


def test_import_reads_same_cube_from_every_array_format(home, spectral_project, input_directory):
    cube = generate_raw_counts()
    first = np.moveaxis(generate_raw_counts(), 2, 0)
    np.savez_compressed(
        input_directory / "a.npz", cube=np.asfortranarray(cube), wavelengths_nm=WAVELENGTHS_NM
    )
    np.save(input_directory / "b.npy", first)
    scipy.io.savemat(input_directory / "c.mat", {"data": cube, "wavelength": WAVELENGTHS_NM})
    with h5py.File(input_directory / "d.mat", "w", userblock_size=512) as file:
        file["data"] = cube.T
    tifffile.imwrite(input_directory / "e.tif", first, photometric="minisblack")
    with tifffile.TiffWriter(input_directory / "f.tiff") as file:
        for page in first:
            file.write(page)
    report = add_cubes(home, spectral_project, input_directory)
    assert (report.photos, report.known, report.problems) == (1, 5, [])
    assert np.array_equal(read_cube_values(home, spectral_project), cube)


def test_import_refuses_files_that_are_not_cubes(home, spectral_project, input_directory):
    write_envi(input_directory / "good.hdr", generate_raw_counts())
    write_envi(input_directory / "short.hdr", generate_raw_counts(1))
    (input_directory / "short.img").write_bytes(bytes(100))
    (input_directory / "lost.raw").write_bytes(bytes(100))
    np.save(input_directory / "flat.npy", np.zeros((9, 9)))
    np.save(input_directory / "pickled.npy", np.array([{}], object))
    np.savez(input_directory / "two.npz", a=generate_raw_counts(), b=generate_raw_counts())
    (input_directory / "junk.mat").write_text("no")
    save_image(input_directory / "photo.tif", np.zeros((9, 9, 3), np.uint8))
    report = add_cubes(home, spectral_project, input_directory)
    keywords_by_file = {
        "short.hdr": "shorter than its header says",
        "lost.raw": "no ENVI header",
        "flat.npy": "not a cube",
        "pickled.npy": "no plain array",
        "two.npz": "several arrays",
        "junk.mat": "damaged",
        "photo.tif": "colour photo",
    }
    assert {problem.file for problem in report.problems} == set(keywords_by_file)
    for problem in report.problems:
        assert isinstance(problem.cause, FileFormatError)
        assert keywords_by_file[problem.file] in problem.cause.reason
    assert report.photos == 1


@needs_shared
@pytest.mark.parametrize(
    "path",
    sorted(REAL_ENVI_DIRECTORY.glob("*/*.hdr")),
    ids=lambda path: f"{path.parent.name}-{path.stem[:9]}",
)
def test_import_reads_real_envi_file(home, tmp_path, path):
    project = create_project(home, "real", "pig-skin")
    report = add_cubes(home, project, path)
    if path.parent.name in ("header_only", "spectral_library"):
        keywords = {"arcgis": "not an ENVI header", "library_berlin": "spectral library"}
        [problem] = report.problems
        assert isinstance(problem.cause, FileFormatError)
        assert keywords.get(path.stem, "no data file") in problem.cause.reason
        return
    assert (report.photos, report.problems) == (1, [])
    text = path.read_text()
    (tmp_path / "x.hdr").write_text(text if "byte order" in text else text + "\nbyte order = 0\n")
    expected = reference_envi.open(tmp_path / "x.hdr", envi.find_data_file(path)).open_memmap()
    assert np.array_equal(envi.read_cube(path).values, expected)
    factor = {"snap_big_endian": 0.009474839, "specim_fenix_scene": 1 / 65535}.get(
        path.parent.name, 1
    )
    actual = read_cube_values(home, project)
    expected = expected[..., Bands(**project.bands).band_indices] * np.float64(factor)
    is_compared = np.isfinite(actual) & (expected != 0)
    assert is_compared.mean() > 0.9
    assert np.allclose(actual[is_compared], expected[is_compared], rtol=1e-5)


def test_cubes_with_same_name_are_paired_by_directory(home, spectral_project, input_directory):
    for seed, name in enumerate(["pig1/raw", "pig2/raw", "pig2/s1", "pig2/s1_white"]):
        write_envi(input_directory / f"cubes/{name}.hdr", generate_raw_counts(seed))
    save_image(input_directory / "maps/pig1/raw.png", np.ones((6, 8), np.uint8))
    save_image(input_directory / "maps/pig2/s1.png", np.full((6, 8), 255, np.uint8))
    report = add_cubes(
        home, spectral_project, input_directory / "cubes", masks=input_directory / "maps"
    )
    assert get_causes(report.problems) == {"pig2/s1.png": CubeFault.UNKNOWN_CLASS}
    assert find_note(report, CubeNote.NO_DARK_REFERENCE).file == "pig2/s1.hdr"
    images = list(get_images(home, spectral_project).values())
    assert [(i.stem, i.cube["calibration"], bool(i.label)) for i in images] == [
        ("pig1-raw", "none", True),
        ("pig2-raw", "none", False),
        ("s1", "references", False),
    ]
    for cube_name in ("D:\\scans\\pig2\\raw.hdr", "pig2/raw", "PIG2-raw"):
        record = PieceRecord(sample="1", piece="1", cube=cube_name)
        assert [record.is_on_cube(image) for image in images] == [False, True, False]


TIVITA = SHARED_DATA.parent / "failing-inputs/tivita/in"


@pytest.mark.parametrize("suffix", [".sc", ".HSD", ".001"])
@pytest.mark.parametrize("imported_name", ["", "a.hdr", "a{suffix}"])
def test_import_finds_envi_data_file_with_vendor_suffix(
    home, spectral_project, input_directory, suffix, imported_name
):
    write_envi(input_directory / "a.hdr", generate_raw_counts(), ext=suffix)
    (input_directory / "a.log").write_bytes(bytes(generate_raw_counts().nbytes))
    (input_directory / "a.cal").write_bytes(bytes(10))
    report = add_cubes(
        home, spectral_project, input_directory / imported_name.format(suffix=suffix)
    )
    assert (report.photos, report.problems) == (1, [])
    assert np.array_equal(read_cube_values(home, spectral_project), generate_raw_counts())


def test_import_refuses_ambiguous_or_short_data_file(home, spectral_project, input_directory):
    write_envi(input_directory / "a.hdr", generate_raw_counts(), ext=".one")
    shutil.copy(input_directory / "a.one", input_directory / "a.two")
    write_envi(input_directory / "b.hdr", generate_raw_counts(), ext=".sc")
    (input_directory / "b.sc").write_bytes(bytes(10))
    ambiguous, short = add_cubes(home, spectral_project, input_directory).problems
    assert get_causes([ambiguous, short]) == {"a.hdr": FileFormatError, "b.hdr": MalformedFileError}
    assert "a.one and a.two" in ambiguous.reason
    assert "b.sc" in short.reason
    assert get_images(home, spectral_project) == {}


@pytest.mark.parametrize("imported_name", ["", "x_SpecCube.dat", "../scans.ZIP"])
def test_tivita_cube_is_read_upright_with_its_label_map(
    home, spectral_project, input_directory, imported_name
):
    expected = np.random.default_rng(0).random((6, 8, 100), np.float32)
    write_tivita(input_directory / "x_SpecCube.dat", expected)
    np.save(input_directory / "x_labels.npy", np.ones((6, 8), np.uint8))
    shutil.move(
        shutil.make_archive(input_directory, "zip", input_directory),
        input_directory.with_name("scans.ZIP"),
    )
    report = add_cubes(home, spectral_project, (input_directory / imported_name).resolve())
    assert (report.photos, report.labels, report.problems) == (1, 1, [])
    assert np.array_equal(read_cube_values(home, spectral_project), expected)
    assert spectral_project.bands["wavelengths"] == list(range(500, 1000, 5))


@pytest.mark.parametrize("byte_count", [5, 1000])
def test_truncated_tivita_cube_is_refused(home, spectral_project, input_directory, byte_count):
    path = write_tivita(input_directory / "x_SpecCube.dat", np.ones((6, 8, 100)))
    path.write_bytes(path.read_bytes()[:byte_count])
    problems = add_cubes(home, spectral_project, input_directory).problems
    assert get_causes(problems) == {path.name: MalformedFileError}


@pytest.mark.skipif(not TIVITA.is_dir(), reason="the shared inputs are absent")
def test_sample_tivita_directory_is_imported(home, spectral_project):
    assert not add_cubes(home, spectral_project, TIVITA).problems
    assert read_cube_values(home, spectral_project).shape == (12, 16, 100)


def test_import_refuses_file_that_would_lose_pages_or_bands(
    home, spectral_project, input_directory
):
    pages = np.moveaxis(generate_raw_counts(), 2, 0)
    for name, file_pages in [("cut", pages), ("depths", [*pages, pages[0].astype(np.float32)])]:
        with tifffile.TiffWriter(input_directory / f"{name}.tif") as file:
            for page in file_pages:
                file.write(page)
    with tifffile.TiffFile(input_directory / "cut.tif") as file:
        cut_offset = file.pages[15].offset
    (input_directory / "cut.tif").write_bytes(
        (input_directory / "cut.tif").read_bytes()[:cut_offset]
    )
    header = write_envi(input_directory / "bands.hdr", generate_raw_counts(), None)
    header.write_text(header.read_text().replace("bands = 21", "bands = 20"))
    write_envi(input_directory / "good.hdr", generate_raw_counts())
    first, second = (Image.fromarray(np.full((6, 8), n, np.uint8)) for n in (1, 2))
    first.save(input_directory / "good_gt.tif", save_all=True, append_images=[second])
    report = add_cubes(home, spectral_project, input_directory)
    assert set(get_causes(report.problems)) == {
        "cut.tif",
        "depths.tif",
        "bands.hdr",
        "good_gt.tif",
    }
    assert (list(get_images(home, spectral_project)), get_labels(home, spectral_project)) == (
        ["good.hdr"],
        {},
    )


def test_import_notes_lost_precision_and_unused_arrays(home, spectral_project, input_directory):
    np.savez(
        input_directory / "a.npz",
        cube=generate_raw_counts().astype(np.int32) << 15,
        series=np.ones((2, 6, 8, 21)),
    )
    report = add_cubes(home, spectral_project, input_directory)
    assert find_note(report, CubeNote.PRECISION_LOSS)
    assert any("series" in n.reason for n in report.notes if n.cause == CubeNote.READER_NOTE)
