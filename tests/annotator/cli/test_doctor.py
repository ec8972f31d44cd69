import shutil

import pytest
import torch
from torch.nn import functional

from annotator.rounds import dependencies
from learner.core.settings import DEFAULT_VIT
from learner.photo import self_test
from learner.runtime.device import Device
from tests.annotator.cli.in_process import invoke_command


@pytest.fixture(autouse=True)
def short_self_test(monkeypatch):
    monkeypatch.setattr(self_test, "TRAINING_STEPS", 3)
    monkeypatch.setenv("ANNOTATOR_DEVICE", "cpu")


def test_doctor_passes_without_creating_home(tmp_path):
    result = invoke_command("doctor", f"--home={tmp_path / 'new' / 'home'}")
    assert result.exit_status == 0, result.stdout
    assert torch.__version__.partition("+")[0] in result.stdout
    assert "3 training steps  passed" in result.stdout
    assert not list(tmp_path.iterdir())


def test_doctor_reports_damaged_weights_full_disk_and_unusable_device(tmp_path, monkeypatch):
    (tmp_path / DEFAULT_VIT).mkdir()
    (tmp_path / DEFAULT_VIT / "model.safetensors").write_bytes(b"truncated")
    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("ANNOTATOR_DEVICE", "cuda:99")
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    result = invoke_command("doctor", "--json")
    assert (result.exit_status, result.json["device"]) == (1, None)
    disk, weights, device = result.json["problems"]
    assert "annotator clean" in disk and "damaged" in weights and "cuda:99" in device


def test_doctor_names_missing_train_extra(monkeypatch):
    monkeypatch.setattr(dependencies, "find_spec", lambda _: None)
    result = invoke_command("doctor")
    assert result.exit_status == 1 and "pip install" in result.stdout


def test_self_test_reports_wrong_and_failing_kernels(monkeypatch):
    def replace_in_mixed_precision(module, name, faulty_kernel):
        kernel = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda *a: faulty_kernel(*a) if torch.is_autocast_enabled("cpu") else kernel(*a),
        )

    def refuse_launch(*_):
        raise RuntimeError("no kernel image")

    replace_in_mixed_precision(torch, "matmul", lambda a, b: 2 * a @ b)
    replace_in_mixed_precision(functional, "conv2d", refuse_launch)
    results = self_test.run_self_test(Device(torch.device("cpu"), torch.bfloat16), None)
    product, convolution, attention, training = results
    assert product.failure and product.relative_error > 0.5
    assert convolution.failure == training.failure == "no kernel image"
    assert attention.failure is None and attention.relative_error > 0
