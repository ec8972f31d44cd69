"""Check that the libraries of the `train` extra are installed."""

from importlib.util import find_spec

from annotator.projects.repository import get_round_in_use
from annotator.storage.home import Home
from annotator.storage.models import Project
from annotator.utils.errors import UserError


def has_train_extra() -> bool:
    return all(map(find_spec, ["torch", "timm", "segmentation_models_pytorch"]))


def require_train_extra() -> None:
    if not has_train_extra():
        raise UserError('Models need the `train` extra. In the checkout: pip install ".[train]"')


def can_predict(home: Home, project: Project) -> bool:
    """Return whether this installation can run the model in use. An ONNX graph needs no torch."""
    if has_train_extra():
        return True
    with home.read() as session:
        round_ = get_round_in_use(session, project)
    return round_ is not None and round_.onnx_sha256 is not None


def can_run_job(home: Home, project: Project, job_kind: str) -> bool:
    """Return whether this installation can run a job of `job_kind`, which uses a model."""
    return has_train_extra() if job_kind == "round" else can_predict(home, project)
