"""Training and inference on an idle machine, and beside one busy process for each core.

Arguments are variables to set, each in a run of its own: `OMP_WAIT_POLICY=PASSIVE`. `default` sets
none, and `torch-first` imports torch before this project can set its wait policy.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

STEP_COUNT, PHOTO_COUNT = 40, 4


@contextmanager
def occupy_cores() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(command) for _ in range(os.process_cpu_count() or 1)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def measure_learner(label: str) -> None:
    if label == "torch-first":
        import torch  # noqa: F401
    from annotator.imaging.synthetic import generate_photo
    from learner.core.registry import PHOTO_LEARNERS
    from learner.core.types import Example, Photo, Stage

    pixels, mask = generate_photo(0)
    photo = Photo(lambda: pixels, mask.shape[::-1])
    settings = PHOTO_LEARNERS.build_settings("quick", {"steps": STEP_COUNT + 1, "close_ups": 2})
    model = PHOTO_LEARNERS.create_learner("quick", settings, 1)

    def measure_seconds() -> tuple[float, float]:
        step_times = []

        def record_step(stage: str, done: int, total: int) -> None:
            if stage == Stage.TRAINING:
                step_times.append(time.perf_counter())

        model.fit([Example(photo, lambda: mask)], [], 0, record_step)
        start_time = time.perf_counter()
        list(model.predict([photo] * PHOTO_COUNT))
        photo_seconds = (time.perf_counter() - start_time) / PHOTO_COUNT
        return (step_times[-1] - step_times[0]) / STEP_COUNT, photo_seconds

    idle_seconds = measure_seconds()
    with occupy_cores():
        busy_seconds = measure_seconds()
    for unit, idle, busy in zip(("step", "photo"), idle_seconds, busy_seconds, strict=True):
        print(f"{label}: a {unit}: idle {idle:.3f} s, busy {busy:.3f} s, {busy / idle:.2f}×")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_learner(sys.argv[2])
    else:
        for argument in sys.argv[1:] or ["default", "torch-first", "OMP_WAIT_POLICY=PASSIVE"]:
            name, equals, value = argument.partition("=")
            subprocess.run(
                [sys.executable, "-m", "benchmarks.busy_machine", "--measure", argument],
                env=os.environ | ({name: value} if equals else {}),
                check=True,
            )
