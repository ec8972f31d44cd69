"""Read colour mask images as annotations, with the labels that a legend file gives them."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from annotator.datasets.importing.diagnostics import DiagnosticCode
from annotator.datasets.importing.discovery import InputFile, find_files
from annotator.datasets.importing.mask_decoding import read_mask, read_painted_pixels
from annotator.datasets.importing.options import ImportReport
from annotator.formats.annotation import ImageAnnotation, Region, Shape, Size
from annotator.formats.conventions import BACKGROUND_LABEL, MaskLegend
from annotator.formats.errors import UnclearMaskError
from annotator.imaging import image_io
from annotator.imaging.masks import Colour
from annotator.utils.errors import UserError
from learner.core.parallel import parallel_map
from learner.core.types import ClassMap


def read_legend_masks(
    legend_file: InputFile, legend: MaskLegend, report: ImportReport
) -> Iterator[InputFile]:
    """Yield each mask in `legend.directory` with its annotation, and report those that fail."""
    files = [
        file
        for file in find_files(legend.directory, report)
        if file.path.suffix.lower() in image_io.IMAGE_SUFFIXES
    ]
    results = parallel_map(partial(_read_annotation, legend), files)
    for file, result in zip(files, results, strict=True):
        name = "/".join([*legend_file.directories, legend.directory.name, file.name])
        if isinstance(result, UnclearMaskError):
            reason = f"{result.description}; list each in {legend_file.path.name}"
            report.add_problem(name, reason, DiagnosticCode.COLOUR_NOT_IN_LEGEND)
        elif isinstance(result, UserError):
            report.add_error(name, result)
        else:
            image_name = "/".join([*legend_file.directories, file.name])
            yield InputFile(file.path, image_name, result, name)


def _read_annotation(legend: MaskLegend, file: InputFile) -> ImageAnnotation | UserError:
    colours: tuple[Colour, ...] | None = tuple(legend.labels)
    labels = list(legend.labels.values())
    if legend.has_instance_colours:
        colours = None
        labels = [BACKGROUND_LABEL, *(label for label in labels if label != BACKGROUND_LABEL)]
    try:
        indices = _read_label_indices(file.path, colours, file.path.stat().st_mtime_ns)
    except UserError as error:
        return error
    shapes = [
        Shape(labels[index], partial(_read_region, file.path, colours, index))
        for index in np.flatnonzero(np.bincount(indices.ravel())).tolist()
        if labels[index] != BACKGROUND_LABEL
    ]
    return ImageAnnotation(file.name, (indices.shape[1], indices.shape[0]), shapes, is_layered=True)


@lru_cache(maxsize=8)  # a mask's shapes are rasterized consecutively
def _read_label_indices(path: Path, colours: tuple[Colour, ...] | None, _mtime_ns: int) -> ClassMap:
    """Return each pixel's index in `colours` or, without those, 1 wherever it is not black."""
    content = image_io.read_file(path)
    if colours is None:
        return read_painted_pixels(content)
    return read_mask(content, len(colours), {colour: index for index, colour in enumerate(colours)})


def _read_region(path: Path, colours: tuple[Colour, ...] | None, index: int, _size: Size) -> Region:
    return Region(_read_label_indices(path, colours, path.stat().st_mtime_ns) == index)
