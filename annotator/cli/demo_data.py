"""A sample home of generated photos and simulated cubes, with their first rounds done."""

import tempfile
from pathlib import Path

from annotator.datasets.importing import ImportOptions, import_folder
from annotator.imaging import image_io
from annotator.imaging.masks import encode_mask_file
from annotator.imaging.synthetic import generate_photo
from annotator.projects.repository import create_project, list_projects
from annotator.rounds.pipeline import run_round
from annotator.rounds.records import list_rounds
from annotator.spectral.importer import import_cubes
from annotator.spectral.protocol.table import import_protocol
from annotator.spectral.synthetic import generate_sparse_marks, write_samples
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import ConflictError
from learner.core.parallel import parallel_map
from learner.core.types import Progress, ignore_progress

PHOTO_PROJECT_NAME = "Generated wounds"
CUBE_PROJECT_NAME = "Simulated pig skin"
_SUBSET_BY_SEED = ["labelled"] * 14 + ["test"] * 8 + ["unlabelled"] * 30
# Generated data needs less training than the defaults give, so the demo opens sooner.
_CUBE_SETTINGS = {"steps": 200}
_PHOTO_SETTINGS = {"steps": 240, "batch": 12, "learning_rate": 0.01, "close_ups": 56}


def create_pig_skin_demo(home: Home, progress: Progress = ignore_progress) -> Project:
    """Import four simulated samples, three with synthetic marks, and run a round."""
    project = create_project(home, CUBE_PROJECT_NAME, "pig-skin")
    if list_rounds(home, project):
        return project
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        true_masks = write_samples(Path(temp_directory), 4)
        for stem in list(true_masks)[:3]:
            marks = encode_mask_file(generate_sparse_marks(true_masks[stem]), len(project.classes))
            Path(temp_directory, stem, f"{stem}_labels.png").write_bytes(marks)
        import_cubes(home, project, temp_directory, ImportOptions(), progress)
        import_protocol(home, project, Path(temp_directory, "protocol.csv"))
    run_round(home, project, settings=_CUBE_SETTINGS, progress=progress)
    return project


def create_demo(home_directory: Path, progress: Progress = ignore_progress) -> tuple[Home, Project]:
    """Create the demo in `home_directory`, or open an existing one."""
    home = Home.create(home_directory)
    if any(
        project.name not in (PHOTO_PROJECT_NAME, CUBE_PROJECT_NAME)
        for project in list_projects(home)
    ):
        raise ConflictError(
            "home", f"{home.directory} holds real projects. Choose another --home for the demo."
        )
    project = create_project(home, PHOTO_PROJECT_NAME)
    create_pig_skin_demo(home, progress)
    if list_rounds(home, project):
        return home, project
    with tempfile.TemporaryDirectory() as temp_directory:
        for seed, (pixels, mask) in enumerate(
            parallel_map(generate_photo, range(len(_SUBSET_BY_SEED)))
        ):
            photo_path = Path(temp_directory, _SUBSET_BY_SEED[seed], f"generated-{seed:02}.jpg")
            photo_path.parent.mkdir(exist_ok=True)
            photo_path.write_bytes(image_io.encode_image(pixels))
            if _SUBSET_BY_SEED[seed] != "unlabelled":
                photo_path.with_name(f"{photo_path.stem}_mask.png").write_bytes(
                    encode_mask_file(mask, 1)
                )
            progress("Generating photos", seed + 1, len(_SUBSET_BY_SEED))
        for subset in dict.fromkeys(_SUBSET_BY_SEED):
            import_folder(
                home, project, Path(temp_directory, subset), ImportOptions(test=subset == "test")
            )
    run_round(home, project, settings=_PHOTO_SETTINGS, progress=progress)
    return home, project
