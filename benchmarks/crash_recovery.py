"""Kill eight commands 280 times, and fill the disk under each. Needs LABEL_STUDIO, and root."""

import os
import sys
import tempfile
from pathlib import Path

from tests import crashes
from tests.label_studio import run_label_studio

KILL_COUNTS = {crashes.NextRoundScenario: 20, crashes.SyncScenario: 20}  # 40 for each other job
FREE_BYTES = [0, 40_000, 70_000, 150_000, 400_000, 1_000_000]  # bytes

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_label_studio(os.environ["LABEL_STUDIO"], Path(temporary_directory)) as label_studio,
        crashes.mount_small_disk(disk := Path(temporary_directory, "disk")) as is_mounted,
    ):
        assert is_mounted, "This account may not mount a small disk."
        for job_class in crashes.SCENARIOS:
            name = job_class.__name__
            if sys.argv[1:] and name not in sys.argv:
                continue
            (work_directory := Path(temporary_directory, name)).mkdir()
            job = job_class(work_directory, label_studio)
            kill_count = KILL_COUNTS.get(job_class, 40)
            crashes.kill_at_random(job, kill_count, seed=1)
            failure_count = sum(crashes.run_on_full_disk(job, disk, size) for size in FREE_BYTES)
            print(
                f"{name}: intact after {kill_count} kills and {failure_count} full disks",
                flush=True,
            )
