"""Make the idle threads of native libraries sleep instead of spinning.

By default an OpenMP thread spins for milliseconds at each barrier. Beside other busy processes it
spends its time slice waiting for a thread that is not running, and training all but stops.
"""

import os
import sys

_OPENMP_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
_OTHER_DEFAULTS = {
    "OPENBLAS_THREAD_TIMEOUT": "16",  # the base 2 logarithm of a number of cycles
    "OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER": "16",  # iterations
    "OPENCV_THREAD_POOL_ACTIVE_WAIT_MAIN": "16",
}

_torch_missed_defaults = False


def set_default_wait_policy() -> None:
    """Set the variables that the user has not set. Each library reads them once, as it loads."""
    global _torch_missed_defaults
    if not any(name in os.environ for name in _OPENMP_VARIABLES):
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        _torch_missed_defaults = "torch" in sys.modules
    for name, value in _OTHER_DEFAULTS.items():
        os.environ.setdefault(name, value)


def has_torch_missed_defaults() -> bool:
    """Return whether torch was imported first, and so its OpenMP threads still spin."""
    return _torch_missed_defaults
