"""Helpers that write, import and mark small cubes."""

import numpy as np
from spectral.io import envi

from annotator.datasets.importing import ImportOptions
from annotator.imaging.masks import store_mask
from annotator.projects.proposal_states import create_proposal
from annotator.projects.repository import find_project
from annotator.review.editing import operations
from annotator.spectral.cube import open_cube
from annotator.spectral.importer import import_cubes
from annotator.spectral.protocol.table import import_protocol
from annotator.spectral.region_annotation import NewMark, add_mark
from annotator.storage.home import Home
from annotator.storage.models import Mask, Origin, User
from tests.released.release import unpack_home
from tests.support import get_images, get_user_id

PROTOCOL_CSV = """animal,sample,piece,temperature (°C),duration (s),force (N),depth (µm),fixation
P1,S1,1,50,6,2.5,120,formalin
P1,S1,2,100,6,2.5,,formalin
P1,S2,1,300,8,2.5,1250,ethanol
"""
WAVELENGTHS_NM = np.linspace(400, 1000, 21)


def generate_raw_counts(seed=0, shape=(6, 8, 21)):
    return np.random.default_rng(seed).integers(200, 3000, shape).astype(np.uint16)


def write_envi(path, values, wavelengths=WAVELENGTHS_NM, header=None, **options):
    """Write with the `spectral` package, which is independent of the reader under test."""
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = (header or {}) | ({} if wavelengths is None else {"wavelength": [*wavelengths]})
    envi.save_image(str(path), values, metadata=metadata, force=True, **options)
    return path


def write_tivita(path, values):
    """Write `values`, shape (height, width, bands), as columns from left to right, bottom up."""
    height, width, band_count = values.shape
    pixels = [values[y, x] for x in range(width) for y in reversed(range(height))]
    header = np.array([width, height, band_count], ">i4")
    path.write_bytes(header.tobytes() + np.array(pixels, ">f4").tobytes())
    return path


def add_cubes(home, project, path, **options):
    return import_cubes(home, project, path, ImportOptions(**options))


def read_cube_values(home, project, name=None):
    images = get_images(home, project)
    image = images[name] if name else list(images.values())[-1]
    return open_cube(home, image).read_spectra(slice(None), slice(None))


def import_protocol_rows(home, project, *rows):
    (path := home.directory.parent / "protocol-rows.csv").write_text(
        "\n".join(rows), encoding="utf-8"
    )
    return import_protocol(home, project, path)


def mark_box(home, project, box, class_name, cube="a.hdr", by="owner", piece=None):
    """Mark `box` (left, top, right, bottom) with a class, and return the mark's id."""
    gesture = operations.Box(
        corners=(box[:2], box[2:]), class_id=project.classes.index(class_name) + 1
    )
    image = get_images(home, project)[cube]
    return add_mark(
        home, project, image, get_user_id(home, by), NewMark(gesture=gesture, piece=piece)
    )


def propose_region(home, project, image, region):
    """Queue the class map `region` as a model's proposal for the cube, and return that."""
    mask = Mask(image_id=image.id, sha256=store_mask(home, region), origin=Origin.MODEL)
    with home.write(project) as session:
        return create_proposal(session, project.id, mask, 1)


def get_user(home, name="owner"):
    user_id = get_user_id(home, name)
    with home.read() as session:
        return session.get_one(User, user_id)


def open_released_cubes(output_directory):
    """Return the home and project that the first release made: two cubes, with proposed regions."""
    home = Home(unpack_home(1, "cubes", output_directory) / "home")
    return home, find_project(home)


def get_causes(diagnostics):
    """Return each file's cause: a note's code, or an error's `fault`, else the error's class."""
    return {diagnostic.file: _get_cause(diagnostic.cause) for diagnostic in diagnostics}


def _get_cause(cause):
    return getattr(cause, "fault", type(cause)) if isinstance(cause, Exception) else cause


def find_note(report, code):
    """Return the report's first note with the `CubeNote` `code`, or None."""
    return next((note for note in report.notes if note.cause == code), None)
