"""Check that this machine can run rounds: versions, the device, pretrained weights and disk."""

import platform
import shutil
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from annotator.imaging.synthetic import generate_photo
from annotator.rounds.dependencies import require_train_extra
from annotator.rounds.precomputation import MIN_FREE_BYTES
from annotator.rounds.round_plan import LIBRARIES
from annotator.storage.home import locate_home
from annotator.utils.errors import UserError
from learner.core.settings import DEFAULT_VIT
from learner.core.types import Progress, SelfTestResult, ignore_progress


@dataclass
class Diagnosis:
    system: str
    versions: dict[str, str | None]  # None: it is not installed
    home: Path  # it need not exist
    free_bytes: int  # on the home's disk
    device: str | None = None  # as a round records it; None if a round cannot run
    device_name: str | None = None
    weights: dict[str, Path | None] = field(default_factory=dict)  # None: not on this machine
    self_test: list[SelfTestResult] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each with its remedy


def diagnose_machine(
    home_directory: Path | str | None = None, progress: Progress = ignore_progress
) -> Diagnosis:
    """Check the installation, and test the device that a round would use. Nothing is downloaded."""
    home = locate_home(home_directory)
    free_bytes = shutil.disk_usage(next(p for p in (home, *home.parents) if p.exists())).free
    versions = {"python": platform.python_version()} | {n: _find_version(n) for n in LIBRARIES}
    diagnosis = Diagnosis(platform.platform(), versions, home, free_bytes)
    if free_bytes < MIN_FREE_BYTES:
        diagnosis.problems.append(
            f"The disk of {home} has less than {MIN_FREE_BYTES >> 30} GB free. Free some space, "
            "for example with `annotator clean`."
        )
    try:
        require_train_extra()
        _check_weights(diagnosis)
        _check_device(diagnosis, progress)
    except UserError as error:
        diagnosis.problems.append(str(error))
    return diagnosis


def _find_version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def _check_weights(diagnosis: Diagnosis) -> None:
    from learner.runtime.pretrained_weights import (
        SAM_NAME,
        SAM_ORGANISATION,
        PretrainedWeightsError,
        find_local_weights,
        get_weights_file,
    )

    for name, organisation in [(DEFAULT_VIT, "timm"), (SAM_NAME, SAM_ORGANISATION)]:
        diagnosis.weights[name] = None
        try:
            if find_local_weights(name, organisation):
                diagnosis.weights[name] = get_weights_file(name, organisation)
        except PretrainedWeightsError as error:
            diagnosis.problems.append(str(error))


def _check_device(diagnosis: Diagnosis, progress: Progress) -> None:
    from learner.photo.self_test import run_self_test
    from learner.runtime.device import describe_hardware, select_device

    device = select_device()
    diagnosis.device, diagnosis.device_name = str(device), describe_hardware(device)
    if device.warning:
        diagnosis.problems.append(device.warning)
    photo = generate_photo(0, (224, 168), 1)[0] if diagnosis.weights[DEFAULT_VIT] else None
    diagnosis.self_test += run_self_test(device, photo, progress)
    remedy = "ONEDNN_MAX_CPU_ISA=AVX2" if device.is_cpu else "ANNOTATOR_DEVICE=cpu"
    diagnosis.problems += [
        f"The check '{result.name}' failed on {diagnosis.device_name}: {result.failure}. "
        f"Reinstall torch, or set {remedy}."
        for result in diagnosis.self_test
        if result.failure
    ]
