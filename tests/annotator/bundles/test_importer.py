import pickle
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image

from annotator.bundles.exporter import export_model
from annotator.bundles.importer import ModelClassesError, import_model
from annotator.datasets.importing import import_folder
from annotator.datasets.removal import erase_images
from annotator.imaging.masks import load_mask
from annotator.projects.maintenance import check_home
from annotator.projects.repository import create_project
from annotator.projects.training_hashes import get_training_hashes
from annotator.rounds.inference import bundle as bundle_module
from annotator.rounds.inference import load_model, open_bundle
from annotator.rounds.inference.bundle import InvalidBundleError
from annotator.rounds.pipeline import propose_masks, run_round
from annotator.rounds.records import find_round, list_rounds
from annotator.rounds.snapshot import take_snapshot
from annotator.storage.garbage_collection import collect_garbage
from annotator.utils.errors import ConflictError
from learner.core.registry import PHOTO_LEARNERS
from learner.runtime import onnx_session
from learner.runtime.onnx_session import OnnxModelError, OnnxSession
from tests.annotator.cli.in_process import invoke_command
from tests.bundles import build_graph, to_colours, write_bundle
from tests.homes import dump_tables
from tests.support import add_photos, get_images, list_queue, save_image

MASK = np.zeros((40, 60), np.uint8)
MASK[5:20, 5:25], MASK[25:35, 30:50] = 1, 2


@pytest.fixture
def project(home):
    return create_project(home, "tissue", classes=["fibrin", "callus"])


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path / "bundle")


@pytest.mark.parametrize(
    ("classes", "class_map", "expected_ids"),
    [
        (["Callus", "granulation", "fibrin"], None, [0, 3, 1]),
        (["fibrin", "callus", "eschar"], None, [0, 1, 2]),
        (["wound"], "fibrin=wound,callus=wound", [0, 1, 1]),
        (["slough", "eschar"], "fibrin=slough,callus=background", [0, 1, 0]),
    ],
)
def test_imported_model_proposes_in_project_classes(
    home, bundle, input_directory, classes, class_map, expected_ids
):
    project = create_project(home, "clinic", classes=classes)
    pixels = to_colours(MASK) // 2 + np.random.default_rng(0).integers(0, 9, (40, 60, 3), np.uint8)
    pixels[MASK == 0, 0] += 110
    save_image(input_directory / "a.png", pixels)
    import_folder(home, project, input_directory)

    import_model(home, project, bundle, class_map)
    shutil.rmtree(bundle)
    collect_garbage(home)
    propose_masks(home, project)

    [proposal] = list_queue(home, project)
    np.testing.assert_array_equal(
        load_mask(home, proposal.mask.sha256), np.take(expected_ids, MASK)
    )
    assert not check_home(home).damage


def test_import_refuses_unmatched_classes(home, bundle):
    project = create_project(home, "clinic", classes=["callus", "eschar"])
    with pytest.raises(ModelClassesError) as raised:
        import_model(home, project, bundle)
    assert raised.value.unmatched == ["fibrin"]
    assert list_rounds(home, project) == []


def test_import_refuses_other_modality(home, spectral_project, bundle):
    with pytest.raises(ConflictError) as raised:
        import_model(home, spectral_project, bundle)
    assert raised.value.resource == "kind"


def test_import_twice_adds_one_round(home, project, bundle, tmp_path):
    archive = shutil.make_archive(tmp_path / "sent", "zip", tmp_path, "bundle")
    reports = [import_model(home, project, path) for path in (archive, bundle / "model.onnx")]

    assert [(report.round, report.is_new) for report in reports] == [(1, True), (1, False)]
    np.testing.assert_array_equal(load_model(home, project).predict(to_colours(MASK)), MASK)


def test_imported_model_is_not_gated_on_its_training_photos(home, project, tmp_path):
    add_photos(home, project, range(3), masks=True)
    trained = get_images(home, project)["p1.png"]
    bundle = write_bundle(tmp_path / "bundle", training_hashes=[trained.sha256])

    assert import_model(home, project, bundle).trained_images == 1

    snapshot = take_snapshot(home, project)
    assert snapshot.seen_by_model_in_use == {snapshot.groups[trained.id]}
    assert list_rounds(home, project)[0].test is None


def test_round_starts_from_imported_model_with_other_classes(home, tmp_path):
    project = create_project(home, "wounds")
    add_photos(home, project, [0], masks=True)
    settings = {"patches": 16, "close_ups": 0, "batch": 2, "steps": 1, "learning_rate": 1e-6}
    learner = PHOTO_LEARNERS.create_learner("quick", PHOTO_LEARNERS.build_settings("quick"), 2)
    learner.module = learner.build_module(pretrained=False)
    bundle = write_bundle(tmp_path / "bundle", weights=learner.save(), training_hashes=["0" * 64])
    import_model(home, project, bundle, "fibrin=wound,callus=wound")

    run_round(home, project, settings=settings | {"start_round": 1})

    with home.read() as session:
        round_ = find_round(session, project, 2)
        assert "0" * 64 in get_training_hashes(session, round_.id)
    initial, trained = (
        safetensors.numpy.load(weights)["pyramid.project.0.weight"]
        for weights in (learner.save(), home.files.read(round_.model_sha256))
    )
    np.testing.assert_allclose(trained, initial, atol=1e-5)


@pytest.mark.both_databases
def test_erase_marks_imported_model_and_names_its_export(home, project, tmp_path):
    add_photos(home, project, [0], patient="Ann Ito")
    sha256 = get_images(home, project)["p0.png"].sha256
    bundle = write_bundle(tmp_path / "bundle", training_hashes=[sha256, "0" * 64])
    import_model(home, project, bundle)
    export_model(home, project, tmp_path / "again")
    assert open_bundle(tmp_path / "again").files == open_bundle(bundle).files
    assert open_bundle(tmp_path / "again").training_hashes >= {sha256, "0" * 64}

    report = erase_images(home, project, "Ann Ito")

    assert (report.rounds, len(report.bundles)) == ([1], 1)
    other_project = create_project(home, "other", classes=project.classes)
    import_model(home, other_project, bundle)
    assert list_rounds(home, other_project)[0].learned_from_erased
    assert sha256 not in repr(dump_tables(home))


def test_predict_with_bundle_needs_no_home(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = save_image(tmp_path / "a.jpg", to_colours(MASK), quality=100, subsampling=0)

    result = invoke_command("predict", photo, "--model", bundle, "--out=masks", "--outlines=drawn")

    assert result.exit_status == 0, result.stderr
    np.testing.assert_array_equal(Image.open(tmp_path / "masks/a.png"), MASK)
    assert not (tmp_path / "annotator-home").exists()


def use_external_data(model):
    tensor = model.graph.initializer[0]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="model.json")


def use_custom_operator(model):
    model.graph.node[0].domain = "com.example"


def nest_in_branch(edit):
    def edit_branch(model):
        branch = build_graph()
        edit(branch)
        model.graph.node.append(onnx.helper.make_node("If", ["x"], ["y"], then_branch=branch.graph))

    return edit_branch


@pytest.mark.parametrize(
    "edit",
    [
        use_external_data,
        use_custom_operator,
        nest_in_branch(use_external_data),
        nest_in_branch(use_custom_operator),
        lambda model: model.functions.add(name="Custom"),
        lambda model: model.graph.output.pop(),
    ],
)
def test_open_bundle_refuses_graph(tmp_path, edit):
    edit(graph := build_graph())
    with pytest.raises(InvalidBundleError) as raised:
        open_bundle(write_bundle(tmp_path, graph))
    assert raised.value.filename == "model.onnx"


@pytest.mark.parametrize(
    ("fields", "filename"),
    [
        ({"weights": pickle.dumps({"weight": [1.0] * 9})}, "weights.safetensors"),
        ({"files": {"model.onnx": "0" * 64, "weights.safetensors": "0" * 64}}, "model.onnx"),
        ({"files": {"../model.onnx": "0" * 64, "weights.safetensors": "0" * 64}}, "model.json"),
        ({"learner": "unknown"}, "model.json"),
        ({"settings": {"threshold": 7}}, "model.json"),
        ({"classes": ["fibrin", "Fibrin"]}, "model.json"),
        ({"format_version": 2}, "model.json"),
    ],
)
def test_open_bundle_refuses_inconsistent_file(tmp_path, fields, filename):
    with pytest.raises(InvalidBundleError) as raised:
        open_bundle(write_bundle(tmp_path, **fields))
    assert raised.value.filename == filename


def test_open_bundle_refuses_large_file(bundle, monkeypatch):
    monkeypatch.setattr(bundle_module, "MAX_FILE_BYTES", 100)
    with pytest.raises(InvalidBundleError) as raised:
        open_bundle(bundle)
    assert raised.value.__cause__.limit == 100


def test_import_refuses_graph_with_other_class_count(home, project, tmp_path):
    with pytest.raises(OnnxModelError):
        import_model(home, project, write_bundle(tmp_path / "bundle", classes=["fibrin"]))
    assert list_rounds(home, project) == []


def test_endless_graph_is_stopped(monkeypatch):
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        endless (uint8[h, w, 3] image) => (uint8[h, w, 3] mask, uint8[h, w, 3] probabilities)
        <bool go = {1}>
        {
            mask = Loop("", go, image) <body = step (int64 i, bool c, uint8[h, w, 3] x)
                => (bool d, uint8[h, w, 3] y) { d = Identity(c) y = Add(x, x) }>
            probabilities = Identity(mask)
        }
    """)
    session = OnnxSession(graph.SerializeToString())
    monkeypatch.setattr(onnx_session, "RUN_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(OnnxModelError, match="did not finish"):
        session.run(np.zeros((1, 1, 3), np.uint8))
