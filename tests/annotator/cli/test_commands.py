import json
import os
import shutil
import subprocess
import sys

import pytest

from learner.core.registry import PHOTO_LEARNERS
from learner.runtime.pretrained_weights import get_weights_file
from tests.support import SMALL_SETTINGS, add_photos, run_command, to_cli_options, write_photos


def test_import_names_bad_files_and_exits_with_1(tmp_path, input_directory):
    write_photos(input_directory, [1, 2], masks=True)
    (input_directory / "bad.jpg").write_text("no")
    run_command("init", "wounds", cwd=tmp_path)
    assert (
        "bad.jpg: it is not a JPEG"
        in run_command("import", input_directory, ok=False, cwd=tmp_path).stderr
    )
    environment = os.environ | {"ANNOTATOR_HOME": str(tmp_path / "annotator-home")}
    status = json.loads(run_command("status", "--json", env=environment).stdout)
    assert [status[key] for key in ("images", "labelled", "test", "pending", "round")] == [
        2,
        2,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        ("round next", "annotator import"),
        ("round next --learner best", "Choose from: quick"),
        ("round next --set epoch=3", "It has: steps"),
        ("round next --set steps=many", "steps=many"),
        ("round show 4", "annotator round list"),
        ("predict . --out masks", "annotator round next"),
        ("import nowhere", "no file or directory"),
        ("export out", "annotator import"),
        ("status --project other", "--project: wounds"),
        ("init x --preset bruise", "Choose from: burn-depth"),
        ("serve --host 0.0.0.0", "unencrypted"),
        ("demo", "another --home"),
    ],
)
def test_user_error_prints_one_message(home, project, tmp_path, arguments, expected_hint):
    message = run_command(
        *arguments.split(), "--home", home.directory, ok=False, cwd=tmp_path
    ).stderr
    assert expected_hint in message
    assert len(message.strip().splitlines()) == 1


def test_offline_weights_load_from_directory(home, project, tmp_path):
    add_photos(home, project, [1], masks=True)
    arguments = [
        "round",
        "next",
        "--json",
        "--home",
        home.directory,
        *to_cli_options(SMALL_SETTINGS | {"steps": 6}),
    ]
    offline_environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(tmp_path / "empty"),
    }
    name = PHOTO_LEARNERS.build_settings("quick").frozen_encoder
    message = run_command(*arguments, ok=False, env=offline_environment).stderr
    assert f"FOLDER/{name}/model.safetensors, and set ANNOTATOR_WEIGHTS" in message

    (tmp_path / name).mkdir()
    shutil.copy(get_weights_file(name), tmp_path / name)
    result = run_command(*arguments, env=offline_environment | {"ANNOTATOR_WEIGHTS": str(tmp_path)})
    assert json.loads(result.stdout)["number"] == 1
    assert " left" in result.stderr
    assert "steps=6" in run_command("round", "show", 1, "--home", home.directory).stdout
    assert "1 (in use)" in run_command("round", "list", "--home", home.directory).stdout


def test_commands_without_model_do_not_import_torch():
    modules = "annotator.cli, annotator.web, annotator.datasets.importing, annotator.rounds.records"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_command_leaves_the_database_as_one_file(tmp_path):
    run_command("init", "wounds", "--home", tmp_path / "new")
    assert [path.name for path in (tmp_path / "new").glob("*.sqlite3*")] == ["annotator.sqlite3"]
