"""Find the cubes in a directory, each with its references and label maps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from annotator.datasets.importing.archive_index import get_archive_index
from annotator.datasets.importing.diagnostics import Diagnostic
from annotator.datasets.importing.discovery import InputFile, find_files
from annotator.datasets.importing.options import ImportOptions, ImportReport
from annotator.formats import array_files, envi, tivita
from annotator.formats.raw_cube import RawCube
from annotator.spectral.diagnostics import CubeFault, CubeFileError, CubeNote
from annotator.utils.errors import NotFoundError

_CUBE_SUFFIXES = {".hdr", *array_files.SUFFIXES}
_MAP_SUFFIXES = {*_CUBE_SUFFIXES, ".png", ".bmp"}
_ARCHIVE_SUFFIXES = {".zip", ".7z", ".rar", ".tar", ".tgz", ".gz"}
_REFERENCE_PATTERN = re.compile(
    r"(white|dark|black)[ _-]?(?:ref(?:erence)?|current|frame)|(?:^|[ _-])(white|dark)$"
)
_GENERIC_STEM_PATTERN = re.compile(r"raw|data|cube|capture|image|scan|reflectance|measurement")
_MAP_WORDS = r"masks?|labels?|gt|ground[ _-]?truth|class(?:es|ification)?|map"
_MAP_AFFIX_PATTERN = re.compile(rf"[ _.-]({_MAP_WORDS})$|^({_MAP_WORDS})[ _.-]")
_REFLECTANCE_PREFIX = "reflectance_"  # of a camera's calibrated copy of a capture


@dataclass(frozen=True)
class CubeFiles:
    file: InputFile
    references: dict[str, InputFile]  # by kind: "white" or "dark"
    label_maps: list[InputFile]
    stem: str  # prefixed with its directories if the file name is generic or not unique


def find_header(path: Path) -> Path:
    """Return the ENVI header of the data file `path`, or `path` itself if there is none."""
    headers = (path.with_name(f"{path.name}.hdr"), path.with_suffix(".hdr"))
    if path.is_file() and path.suffix.lower() not in envi.NON_DATA_SUFFIXES:
        return next((header for header in headers if header.is_file()), path)
    return path


def _diagnose_unsupported(path: Path) -> CubeFileError | None:
    """Return the error for a file without an ENVI header, if its name shows a known format."""
    suffix = path.suffix.lower()
    if tivita.is_cube_file(path):
        return None
    if suffix in _ARCHIVE_SUFFIXES:
        return CubeFileError(
            CubeFault.UNSUPPORTED_FORMAT,
            f"{suffix[1:]} archives are not read; extract it, and import the directory",
        )
    if suffix in envi.DATA_SUFFIXES[1:]:
        return CubeFileError(CubeFault.MISSING_HEADER, "there is no ENVI header (.hdr) beside it")
    return None


def read_raw_cube(
    path: Path, scratch_directory: Path, band_count: int | None, bands_first: bool | None
) -> RawCube:
    """Read a cube in any supported format.

    `band_count` and `bands_first` identify the band axis of an array that has no header.
    """
    try:
        if (path := find_header(path)).suffix.lower() == ".hdr":
            return envi.read_cube(path)
        if tivita.is_cube_file(path):
            return tivita.read_cube(path)
        if path.suffix.lower() in array_files.SUFFIXES:
            return array_files.read_cube(path, scratch_directory, band_count, bands_first)
    except OSError as error:
        raise CubeFileError(
            CubeFault.UNREADABLE, f"it cannot be read ({error.strerror})"
        ) from error
    raise _diagnose_unsupported(path) or CubeFileError(
        CubeFault.NOT_A_CUBE,
        "it is not a cube: ENVI with its header, TIVITA, .npy, .npz, .mat or multi-page TIFF",
    )


def get_cube_stem(name: str) -> str:
    """Return the file name without its header and data suffixes, as in `a.raw.hdr` to `a`."""
    path = Path(name.replace("\\", "/").rpartition("/")[2] or "_")
    while path.suffix and path.suffix.lower() in (*_CUBE_SUFFIXES, *envi.DATA_SUFFIXES, ".png"):
        path = path.with_suffix("")
    return path.name


def _is_tivita_cube(file: InputFile) -> bool:
    """With an ENVI header beside it, the file is that header's data."""
    return tivita.is_cube_file(file.path) and find_header(file.path) == file.path


def _get_folded_stem(file: InputFile) -> str:
    return get_cube_stem(file.name).casefold()


def _get_pairing_key(file: InputFile) -> str:
    """Return the part of the stem that a cube and its label maps share."""
    stem = _MAP_AFFIX_PATTERN.sub("", _get_folded_stem(file))
    return re.sub(r"[ _.-](corrected|cube|speccube|raw|reflectance)$", "", stem)


def _get_reference_kind(file: InputFile) -> str | None:
    match = _REFERENCE_PATTERN.search(_get_folded_stem(file))
    return match and ("white" if "white" in match.groups() else "dark")


def _get_target_stem(reference: InputFile) -> str:
    """Return the cube stem in a reference's name, such as "skin" in `WHITEREF_skin`."""
    return _REFERENCE_PATTERN.sub("", _get_folded_stem(reference)).strip(" _-")


def _is_named_as_map(file: InputFile) -> bool:
    return bool(_MAP_AFFIX_PATTERN.search(_get_folded_stem(file)))


def _match_references(
    cube: InputFile, references: Sequence[InputFile], cube_stems: set[str]
) -> dict[str, InputFile]:
    """Choose each kind of reference from the nearest enclosing directory.

    One that is named after `cube` is preferred. One that is named after another cube is ignored.
    """
    if _get_reference_kind(cube):
        return {}
    stem = _get_folded_stem(cube)
    matches = {}
    for kind in ("white", "dark"):
        candidates = [
            file
            for file in references
            if _get_reference_kind(file) == kind
            and cube.directories[: len(file.directories)] == file.directories
            and _get_target_stem(file) not in cube_stems - {stem}
        ]
        candidates = [file for file in candidates if _get_target_stem(file) == stem] or candidates
        depth = max((len(file.directories) for file in candidates), default=0)
        nearest = [file for file in candidates if len(file.directories) == depth]
        if len(nearest) > 1:
            raise CubeFileError(
                CubeFault.AMBIGUOUS_REFERENCE,
                f"several {kind} references are beside it; choose one with --{kind}",
            )
        if nearest:
            matches[kind] = nearest[0]
    return matches


def _match_label_maps(
    cube: InputFile, cubes: Sequence[InputFile], maps: Sequence[InputFile]
) -> list[InputFile]:
    """Return the maps that are named after `cube`, preferring those in the same subdirectory."""
    key = _get_pairing_key(cube)
    matches = [file for file in maps if _get_pairing_key(file) == key]
    same_directory = [file for file in matches if file.directories == cube.directories]
    if same_directory or sum(_get_pairing_key(file) == key for file in cubes) > 1:
        matches = same_directory
    separate_files = [file for file in matches if file.path.resolve() != cube.path.resolve()]
    # A container can hold both a cube and its map.
    return separate_files or [
        file for file in matches if file.path.suffix.lower() in (".npz", ".mat")
    ]


def _list_input_files(path: Path, report: ImportReport) -> list[InputFile]:
    """Return the files below a directory, or the file `path` followed by its siblings."""
    files = find_files(path, report)
    if path.is_file():
        siblings = [
            InputFile(sibling.absolute(), sibling.name) for sibling in sorted(path.parent.iterdir())
        ]
        return list(dict.fromkeys([*files, *siblings]))
    data_paths = {
        envi.find_data_file(file.path) for file in files if file.path.suffix.lower() == ".hdr"
    }
    for file in files:
        if file.path not in data_paths and (error := _diagnose_unsupported(file.path)):
            report.add_error(file.name, error)
    return files


def _has_separate_masks(path: Path, options: ImportOptions) -> bool:
    return bool(options.masks and options.masks.resolve() != path.resolve())


def _list_map_files(
    path: Path, files: Sequence[InputFile], options: ImportOptions, report: ImportReport
) -> list[InputFile]:
    if options.masks:
        candidates = find_files(find_header(options.masks), report)
    else:
        candidates = [file for file in files if _is_named_as_map(file)]
    if _has_separate_masks(path, options):
        for file in candidates:
            if file.path.suffix.lower() in _ARCHIVE_SUFFIXES and (
                error := _diagnose_unsupported(file.path)
            ):
                report.add_error(file.name, error)
    return [file for file in candidates if file.path.suffix.lower() in _MAP_SUFFIXES]


def _get_explicit_references(
    files: Sequence[InputFile], options: ImportOptions
) -> dict[str, InputFile]:
    """Return the references that --white and --dark name, by kind."""
    files_by_path = {file.path: file for file in files}
    references = {}
    for kind, path in [("white", options.white), ("dark", options.dark)]:
        if path:
            header = find_header(path)
            references[kind] = files_by_path.get(
                header.resolve(), InputFile(header.absolute(), header.name)
            )
    return references


def _drop_calibrated_copies(captures: Sequence[InputFile], report: ImportReport) -> list[InputFile]:
    """Omit `reflectance_NAME` if the raw capture `NAME` is present."""
    copy_stems = {_REFLECTANCE_PREFIX + _get_folded_stem(file) for file in captures}
    originals = []
    for file in captures:
        if _get_folded_stem(file) in copy_stems:
            reason = "skipped: the raw capture of the same scene is imported instead"
            report.notes.append(Diagnostic(file.name, reason, CubeNote.DUPLICATE_CAPTURE))
        else:
            originals.append(file)
    return originals


def _build_output_stem(cube: InputFile, cube_stems: Sequence[str]) -> str:
    stem = get_cube_stem(cube.name)
    is_ambiguous = (
        _GENERIC_STEM_PATTERN.fullmatch(stem.casefold()) or cube_stems.count(stem.casefold()) > 1
    )
    return "-".join([*cube.directories, stem]) if is_ambiguous else stem


def _report_orphans(
    files: Sequence[InputFile], cubes: Sequence[CubeFiles], report: ImportReport
) -> None:
    used_paths = {
        file.path for cube in cubes for file in (*cube.label_maps, *cube.references.values())
    }
    for file in files:
        if file.path not in used_paths:
            reason = "its name and directory match no cube here"
            report.add_error(file.name, CubeFileError(CubeFault.ORPHAN_FILE, reason))


def find_cubes(input_path: Path, options: ImportOptions, report: ImportReport) -> list[CubeFiles]:
    """Return the cubes at or below `input_path`. Files that cannot be used are added to `report`.

    Raises:
        NotFoundError: There is neither a cube nor a problem to report.
    """
    path = find_header(input_path)
    files = _list_input_files(path, report)
    maps = _list_map_files(path, files, options, report)
    explicit_references = _get_explicit_references(files, options)
    reserved_files = [
        *explicit_references.values(),
        *(maps if _has_separate_masks(path, options) else []),
    ]
    reserved_paths = {file.path.resolve() for file in reserved_files}
    candidates = [
        file
        for file in files
        if (file.path.suffix.lower() in _CUBE_SUFFIXES or _is_tivita_cube(file))
        and not _is_named_as_map(file)
        and file.path.resolve() not in reserved_paths
    ]
    captures = [file for file in candidates if not _get_reference_kind(file)]
    stems = [_get_folded_stem(file) for file in captures]
    cube_files = (
        files[:1] if path.is_file() else _drop_calibrated_copies(captures, report) or candidates
    )
    references = [
        file
        for file in candidates
        if (kind := _get_reference_kind(file))
        and kind not in explicit_references
        and file not in cube_files
    ]
    is_single_pair = options.masks and options.masks.is_file() and len(cube_files) == 1
    cubes = []
    for file in cube_files:
        try:
            cube_references = _match_references(file, references, set(stems)) | explicit_references
        except CubeFileError as error:
            report.add_error(file.name, error)
            continue
        label_maps = maps if is_single_pair else _match_label_maps(file, cube_files, maps)
        cubes.append(CubeFiles(file, cube_references, label_maps, _build_output_stem(file, stems)))
    # The siblings of a single file may belong to other cubes, so they are not reported.
    expected_files = [*references, *maps] if path.is_dir() else (maps if options.masks else [])
    _report_orphans([file for file in expected_files if file not in cube_files], cubes, report)
    if not cubes and not report.problems:
        source_path = get_archive_index().get_source_path(input_path)
        raise NotFoundError(
            "cube",
            input_path,
            f"There are no cubes (ENVI, TIVITA, .npy, .npz, .mat or TIFF) in {source_path}.",
        )
    return cubes
