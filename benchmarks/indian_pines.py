"""The spectral learners on Indian Pines, compared as `annotator compare` does."""

import csv
import shutil
import sys

from annotator.analysis.comparison.cubes import CubeComparison
from annotator.datasets.importing import ImportOptions
from annotator.projects.repository import create_project
from annotator.spectral.importer import import_cubes
from annotator.storage.home import Home
from annotator.utils.formatting import format_number
from benchmarks.common import DATA_DIRECTORY, WORK_DIRECTORY
from learner.core.registry import CUBE_LEARNERS

ABLATIONS = [f"mbnet scans={scans}" for scans in ("none", "forward", "reverse")]
# Each has its learners, the split, and the number of seeds.
SCENARIOS = {
    "pixel": ([*list(CUBE_LEARNERS)[1:], "quick context=0", *ABLATIONS], "hold_out=pixel", 1),
    "block": (["quick", "quick context=0", "svm", "mlp", "cnn"], "folds=5", 3),
    "block-rest": (["quick", "mbnet", "knn", "forest", "boosting", "lda"], "folds=5", 1),
}


def main(names: list[str]) -> None:
    with (DATA_DIRECTORY / "indian_pines/classes.csv").open() as file:
        classes = [row["name"] for row in csv.DictReader(file)][1:]
    for name in names:
        shutil.rmtree(
            home_directory := WORK_DIRECTORY / "homes" / f"pines-{name}", ignore_errors=True
        )
        home = Home.create(home_directory)
        cube_path = DATA_DIRECTORY / "indian_pines/indian_pines.npz"
        project = create_project(home, "Indian Pines", "pig-skin", classes)
        import_cubes(home, project, cube_path, ImportOptions(masks=cube_path))
        learners, split, seed_count = SCENARIOS[name]
        learner_specs = [f"{learner} {split}" for learner in learners]
        for result in CubeComparison(
            home, project, learner_specs, WORK_DIRECTORY / f"pines-{name}"
        ).run(seed_count):
            row = result.to_row()
            scores = " ".join(format_number(row[key]) for key in ("oa", "oa_spread", "aa", "kappa"))
            first_seed_accuracy = format_number(result.trials[0].scores.oa)
            print(
                f"{row['learner']:36} OA SD AA kappa {scores}; "
                f"seed 0 {first_seed_accuracy}; {row['seconds']} s"
            )


if __name__ == "__main__":
    main(sys.argv[1:] or list(SCENARIOS))
