"""The formats that are imported and exported. A new one is a module and an entry in `FORMATS`.

Code is referenced by name and loaded on use, as the command line reads this at start-up.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from annotator.formats.conventions import FileConventions


class JsonReader(NamedTuple):
    """Reads `.json` files, each of which is parsed once for all such readers.

    `module` defines `matches_format(value) -> bool` and
    `read_annotations(value, path) -> Sequence[ImageAnnotation]`.
    """

    title: str  # for messages
    module: str

    @property
    def suffix(self) -> str:
        return ".json"


class FileReader(NamedTuple):
    """Reads files with `suffix`.

    `function`, as `module:name`, takes a path and returns its `ImageAnnotation`s, or None for a
    file of another format.
    """

    title: str  # for messages
    suffix: str  # in lower case, with its dot
    function: str


class LegendReader(NamedTuple):
    """Reads colour mask images whose labels are listed in a legend file.

    `function`, as `module:name`, takes the legend's path and returns a `MaskLegend`, or None if
    there are no masks beside it.
    """

    title: str  # for messages
    filename: str  # of the legend
    mask_directories: tuple[str, ...]  # beside the legend, in order of preference
    function: str


class Format(NamedTuple):
    writer: str | None = None  # a `DatasetWriter` subclass, as `module:name`
    reader: JsonReader | FileReader | None = None
    legend_reader: LegendReader | None = None
    # For label files whose classes another file names: a function, as `module:name`, that takes
    # all the paths of an import and yields a `DatasetFile` for each that it recognizes.
    dataset_reader: str | None = None
    conventions: str | None = None  # a `FileConventions` subclass, as `module:name`
    # How the writer's output is imported again:
    has_shared_label_files: bool = False  # one file holds the labels of many photos
    has_numbered_classes: bool = False  # its masks hold class numbers, and no class names


DEFAULT_FORMAT = "deepskin"
# By the name that `--format` takes. Readers are tried in this order. Mask images, as in Deepskin's
# layouts, need no reader.
FORMATS = {
    "deepskin": Format(
        "annotator.formats.deepskin:DeepskinWriter",
        conventions="annotator.formats.deepskin:DeepskinConventions",
        has_numbered_classes=True,
    ),
    "deepskin-rounds": Format(
        "annotator.formats.deepskin:DeepskinRoundsWriter", has_numbered_classes=True
    ),
    "labelme": Format(
        "annotator.formats.labelme:LabelMeWriter",
        JsonReader("LabelMe", "annotator.formats.labelme"),
    ),
    "labelme-polygons": Format("annotator.formats.labelme:LabelMePolygonWriter"),
    "coco": Format(
        "annotator.formats.coco:CocoWriter",
        JsonReader("COCO", "annotator.formats.coco"),
        conventions="annotator.formats.coco:CocoConventions",
        has_shared_label_files=True,
    ),
    "cvat": Format(
        reader=FileReader("CVAT", ".xml", "annotator.formats.cvat:read_xml"),
        legend_reader=LegendReader(
            "CVAT",
            "labelmap.txt",
            ("SegmentationClass", "SegmentationObject"),
            "annotator.formats.cvat:read_legend",
        ),
    ),
    "label-studio": Format(
        "annotator.formats.label_studio:LabelStudioWriter",
        JsonReader("Label Studio", "annotator.formats.label_studio"),
        conventions="annotator.formats.label_studio:LabelStudioConventions",
        has_shared_label_files=True,
    ),
    "nnunet": Format(
        "annotator.formats.nnunet:NnUNetWriter",
        dataset_reader="annotator.formats.nnunet:read_dataset",
        conventions="annotator.formats.nnunet:NnUNetConventions",
    ),
    "yolo": Format(
        "annotator.formats.yolo:YoloWriter",
        dataset_reader="annotator.formats.yolo:read_dataset",
        conventions="annotator.formats.yolo:YoloConventions",
    ),
    "yolo-roboflow": Format("annotator.formats.yolo:RoboflowWriter"),
}


def get_writers() -> dict[str, str]:
    """Return the reference to each writer class, by format name."""
    return {name: entry.writer for name, entry in FORMATS.items() if entry.writer}


def list_readers() -> list[JsonReader | FileReader]:
    return [entry.reader for entry in FORMATS.values() if entry.reader]


def get_reader_suffixes() -> set[str]:
    return {reader.suffix for reader in list_readers()}


def get_format(name: str) -> Format:
    """Return the entry `name`, or the defaults for a layout that is not registered."""
    return FORMATS.get(name, Format())


def list_dataset_readers() -> list[str]:
    return [entry.dataset_reader for entry in FORMATS.values() if entry.dataset_reader]


def list_legend_readers() -> list[LegendReader]:
    return [entry.legend_reader for entry in FORMATS.values() if entry.legend_reader]


def list_conventions() -> list[FileConventions]:
    return [_load_conventions(entry.conventions) for entry in FORMATS.values() if entry.conventions]


@cache
def _load_conventions(reference: str) -> FileConventions:
    return resolve_name(reference)()
