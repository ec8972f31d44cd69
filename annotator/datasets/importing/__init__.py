"""Import directories of photos and masks into a project."""

from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.grouping import DoubtfulGroupingError
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.datasets.importing.pipeline import import_folder
from annotator.datasets.importing.plan import FileRole, ImportPlan

__all__ = [
    "Diagnostic",
    "DoubtfulGroupingError",
    "FileRole",
    "ImportOptions",
    "ImportPlan",
    "ImportReport",
    "import_folder",
]
