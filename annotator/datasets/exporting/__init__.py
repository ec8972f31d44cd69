"""Write a project's data set, in our formats or another tool's."""

from annotator.datasets.exporting.destinations import ExportReport, export_folder, export_zip
from annotator.datasets.exporting.options import ExportOptions

__all__ = ["ExportOptions", "ExportReport", "export_folder", "export_zip"]
