"""Each case runs in a new process, because OpenMP reads its variables as it loads."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it inspects GNU OpenMP")


def run_python(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if "MP_" not in name}
    return subprocess.run(
        [sys.executable, "-c", code],
        env=inherited | variables,
        capture_output=True,
        text=True,
        check=True,
    )


@pytest.mark.parametrize(
    ("variables", "spin_count"),
    [({}, 0), ({"GOMP_SPINCOUNT": "123"}, 123), ({"OMP_WAIT_POLICY": "ACTIVE"}, 30_000_000_000)],
)
def test_openmp_does_not_spin_unless_user_asks(variables, spin_count):
    result = run_python("import annotator, torch", OMP_DISPLAY_ENV="VERBOSE", **variables)
    assert f"GOMP_SPINCOUNT = '{spin_count}'" in result.stderr


def test_throttle_openmp_spinning_parks_team_if_torch_was_imported_first():
    result = run_python(
        "import torch, psutil\n"
        "from learner.runtime.threads import throttle_openmp_spinning\n"
        "torch.set_num_threads(1)\n"
        "thread_count = psutil.Process().num_threads()\n"
        "throttle_openmp_spinning()\n"
        "print(psutil.Process().num_threads() - thread_count, torch.get_num_threads())"
    )
    assert result.stdout.split() == [str(os.process_cpu_count()), "1"]
