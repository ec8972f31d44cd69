"""Our parsers on damaged files, and limits under a cap on memory."""

import base64
import copy
import json
import os
import struct
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image as Picture

from annotator.datasets.exporting import ExportOptions, export_folder
from annotator.datasets.importing import ImportReport, import_folder
from annotator.datasets.importing.annotation_files import find_annotations
from annotator.datasets.importing.class_map import match_labels, parse_class_map
from annotator.formats import deepskin, envi, label_studio_rle
from annotator.formats.annotation import normalize_label, rasterize_shapes
from annotator.imaging import image_io, metadata_removal
from annotator.utils.errors import UserError
from annotator.utils.filenames import sanitize_path
from tests.annotation_files import (
    BOX_CORNERS,
    BOX_MASK,
    BOX_RLE_COUNTS,
    create_brush_result,
    create_coco_file,
    create_labelme_file,
)
from tests.annotator.imaging.test_dicom import write_dicom
from tests.support import generate_sample, get_images, run_command, save_image

FUZZ_SETTINGS = settings(
    max_examples=int(os.environ.get("FUZZ", 120)),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
UNEXPECTED_JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=6)
    | st.sampled_from([10**400, "\ud800", "../../x", "mask", "circle", "polygon", 2**31, -1, 0]),
    lambda child: (
        st.lists(child, max_size=6) | st.dictionaries(st.text(max_size=3), child, max_size=2)
    ),
    max_leaves=6,
)
ENCODED_MASK = base64.b64encode(image_io.encode_image(BOX_MASK, "PNG")).decode()
POLYGON = {"type": "polygonlabels", "value": {"points": [[1, 1], [50, 1], [9, 70]]}}
FILES = [
    create_labelme_file([("polygon", [[1, 1], [50, 1], [9, 70]]), ("circle", [[9, 9], [20, 20]])]),
    create_labelme_file([])
    | {
        "shapes": [
            {"label": "x", "shape_type": "mask", "points": [[1, 1], [9, 9]], "mask": ENCODED_MASK}
        ]
    },
    create_coco_file(
        [BOX_CORNERS],
        {"size": [96, 128], "counts": BOX_RLE_COUNTS},
        {"size": [96, 128], "counts": "0PP<"},
    ),
    [
        {
            "data": {"image": "/data/upload/1/a.jpg"},
            "annotations": [{"result": [create_brush_result(BOX_MASK), POLYGON]}],
        }
    ],
]
XML = (
    b'<annotations><image name="a.jpg" width="128" height="96"><polygon label="w" z_order="1" '
    b'points="2,1;60,1;60,30"/><mask label="w" rle="4, 8" left="2" top="9" width="4" height="3"/>'
    b'<ellipse label="w" cx="9" cy="9" rx="5" ry="3" rotation="20"/></image></annotations>'
)
EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 4),
        st.binary(max_size=4)
        | st.sampled_from([b"-", b"99999999999", b"nan", b"{", b"\n", b"0", b","]),
    ),
    min_size=1,
    max_size=4,
)


def apply_edits(content, edits, within=None):
    for position, length, replacement in edits:
        offset = int(position * min(len(content), within or len(content)))
        content = content[:offset] + replacement + content[offset + length :]
    return content


def rasterize_all_annotations(input_directory):
    for file in find_annotations(input_directory, ImportReport()).masks:
        class_ids = {normalize_label(shape.label): 1 for shape in file.annotation.shapes}
        file.name.encode()
        with suppress(UserError):
            assert rasterize_shapes(file.annotation, class_ids, (128, 96)).shape == (96, 128)


@FUZZ_SETTINGS
@given(st.data())
@pytest.mark.parametrize("file", FILES, ids=["labelme", "labelme-mask", "coco", "label-studio"])
def test_mutated_json_raises_only_user_errors(input_directory, file, data):
    root = parent = [copy.deepcopy(file)]
    key = 0
    while (
        isinstance(child := parent[key], list | dict) and child and data.draw(st.integers(0, 9)) < 9
    ):
        keys = list(child) if isinstance(child, dict) else range(len(child))
        parent = child
        key = data.draw(st.sampled_from(keys))
    parent[key] = data.draw(UNEXPECTED_JSON_VALUES)
    (input_directory / "a.json").write_text(json.dumps(root[0]))
    rasterize_all_annotations(input_directory)


@FUZZ_SETTINGS
@given(EDITS)
def test_damaged_text_raises_only_user_errors(input_directory, edits):
    (input_directory / "a.xml").write_bytes(apply_edits(XML, edits))
    (input_directory / "labelmap.txt").write_bytes(
        apply_edits(b"background:0,0,0::\nwound:250,50,83::", edits)
    )
    rasterize_all_annotations(input_directory)
    (input_directory / "t.csv").write_bytes(
        apply_edits(b'Filename,response\n"a.jpg",yes\nb.jpg,NaN', edits)
    )
    header = b"ENVI\nsamples = 2\nlines = 3\nbands = 4\ndata type = 12\ninterleave = bil\n"
    (input_directory / "c.hdr").write_bytes(
        apply_edits(header + b"wavelength = {400, 500,\n600, 700}", edits)
    )
    (input_directory / "c.raw").write_bytes(bytes(48))
    text = apply_edits(b"#ff0000=a,1,2,3=background;x y=1", edits).decode("latin-1")
    for parse in [
        lambda: deepskin.read_responses(input_directory / "t.csv"),
        lambda: envi.read_cube(input_directory / "c.hdr"),
        lambda: parse_class_map(text, ["a"]),
        lambda: match_labels(["x y"], text, ["a"]),
        lambda: label_studio_rle.decode_mask(
            list(apply_edits(bytes(label_studio_rle.encode_mask(BOX_MASK > 0)), edits)), (128, 96)
        ),
    ]:
        with suppress(UserError):
            parse()


@FUZZ_SETTINGS
@given(EDITS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_image_raises_only_user_errors(input_directory, edits):
    for content in (
        image_io.encode_image(generate_sample(0)[0]),
        write_dicom(input_directory / "x.dcm", 0).read_bytes(),
    ):
        with suppress(UserError):
            pixels, _ = image_io.decode_image(content := apply_edits(content, edits, within=700))
            assert (
                image_io.decode_image(metadata_removal.remove_metadata(content)[0])[0].shape
                == pixels.shape
            )


@given(st.lists(st.sampled_from(["..", "/", "\\", "C:", "a", " ", ".", "\0", "nul"])).map("".join))
def test_name_stays_within_its_directory(name):
    with suppress(UserError):
        path = sanitize_path(name)
        assert not path.is_absolute() and all(part.strip(". ") for part in path.parts)
        assert not set("\\:\0") & set(str(path))


@pytest.mark.parametrize("layout", ["deepskin", "labelme", "nnunet"])
def test_names_in_annotation_files_write_nowhere_else(
    home, project, input_directory, tmp_path, layout
):
    for seed, name in enumerate(
        ["../../../up.png", "..\\..\\win.png", "/abs.png", "..", "con.png"]
    ):
        data = base64.b64encode(image_io.encode_image(generate_sample(seed)[0], "PNG")).decode()
        file = create_labelme_file(
            [("rectangle", [[1, 1], [9, 9]])], imagePath=name, imageData=data
        )
        (input_directory / f"{seed}.json").write_text(json.dumps(file))
    assert import_folder(home, project, input_directory).labels == 5
    export_folder(home, project, tmp_path / "a/b/c/out", options=ExportOptions(layout))
    allowed = (input_directory, home.directory, tmp_path / "a/b/c/out")
    assert all(
        any(map(path.is_relative_to, allowed)) for path in tmp_path.rglob("*") if path.is_file()
    )


def run_with_memory_limit(*arguments, ok):
    resource = pytest.importorskip("resource")
    limits = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (1200 << 20,) * 2)}
    return run_command(*arguments, ok=ok, timeout=120, **limits).stderr


def test_oversized_input_is_refused_within_memory_limit(home, project, input_directory):
    size = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    png = image_io.encode_image(BOX_MASK, "PNG")
    (input_directory / "pixels.png").write_bytes(
        png[:12] + size + struct.pack(">I", zlib.crc32(size)) + png[33:]
    )
    for name in ("bytes.jpg", "bytes.json", "bytes.xml"):
        with (input_directory / name).open("wb") as file:
            file.truncate(3 << 30)
    (input_directory / "deep.json").write_text("[" * 10**6)
    (input_directory / "deep.xml").write_text("<annotations>" + "<a>" * 10**6)
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))
    (input_directory / "laughs.xml").write_text(
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><annotations>&e9;'
    )
    for seed, name in enumerate(["runs", "zigzag", "shapes"]):
        save_image(input_directory / f"{name}.png", generate_sample(seed)[0])
    for name, segmentations in [
        ("runs", [{"size": [96, 128], "counts": [2**32 - 1] * 1000}]),
        ("zigzag", [[[0, 0, 128, 96] * 100_000]]),
        ("shapes", [[BOX_CORNERS]] * 6000),
    ]:
        (input_directory / f"{name}.json").write_text(
            json.dumps(create_coco_file(*segmentations, names=[f"{name}.png"]))
        )
    lines = run_with_memory_limit(
        "import", input_directory, "--home", home.directory, ok=False
    ).splitlines()
    for name, cause in [
        ("pixels.png", "megapixels"),
        *((f"bytes.{suffix}", "larger than the limit") for suffix in ("jpg", "json", "xml")),
        ("deep.json", "nested"),
        ("deep.xml", "nested"),
        ("laughs.xml", "entities"),
        ("runs.json", "do not add up"),
        ("zigzag.json", "outline is longer"),
        ("shapes.json", "5000 shapes"),
    ]:
        assert any(name in line and cause in line for line in lines), name


@pytest.mark.parametrize("kind", ["far cell", "packed"])
def test_spreadsheet_that_would_fill_the_memory_is_refused(
    home, project, input_directory, tmp_path, kind
):
    save_image(input_directory / "a.png", generate_sample(0)[0])
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576" if kind == "far cell" else "B1"] = "file"
    book.save(table := tmp_path / "t.xlsx")
    with zipfile.ZipFile(table, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/more.xml", bytes(310 << 20 if kind == "packed" else 0))
    assert "limit" in run_with_memory_limit(
        "import", input_directory, "--patients", table, "--home", home.directory, ok=False
    )


def test_too_many_bands_are_refused(home, spectral_project, input_directory):
    header = "ENVI\nsamples = 1\nlines = 1\nbands = 100000000\ndata type = 1\ninterleave = bip\n"
    (input_directory / "c.hdr").write_text(header)
    with (input_directory / "c.raw").open("wb") as file:
        file.truncate(10**8)
    assert "bands" in run_with_memory_limit(
        "import", input_directory, "--home", home.directory, ok=False
    )


def test_photo_of_100_megapixels_passes(home, project, input_directory):
    Picture.fromarray(generate_sample(0)[0]).resize((11_600, 8_700), 0).save(
        input_directory / "big.jpg"
    )
    file = create_labelme_file([("rectangle", [[1, 1], [5000, 4000]])], imagePath="big.jpg")
    (input_directory / "big.json").write_text(json.dumps(file | {"imageWidth": None}))
    run_with_memory_limit("import", input_directory, "--home", home.directory, ok=True)
    image = get_images(home, project)["big.jpg"]
    assert np.prod(image.size) > 10**8 and image.label
