"""The `doctor` command."""

from typing import TYPE_CHECKING

import typer

from annotator.cli.common import HomeOption, JsonOption, print_json, print_table, show_progress
from annotator.utils.formatting import format_count, format_number

if TYPE_CHECKING:
    from annotator.rounds.diagnosis import Diagnosis


def run_diagnosis(home_directory: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show versions, pretrained weights and disk space, and test the device against the CPU.

    Exits with 1 if there is a problem, such as a GPU that is not used.
    """
    from annotator.rounds.diagnosis import diagnose_machine

    with show_progress() as progress:
        diagnosis = diagnose_machine(home_directory, progress)
    if as_json:
        print_json(diagnosis)
    else:
        _print_diagnosis(diagnosis)
    raise typer.Exit(1 if diagnosis.problems else 0)


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    print("System:", diagnosis.system)
    versions = (f"{name} {value or 'missing'}" for name, value in diagnosis.versions.items())
    print("Versions:", ", ".join(versions))
    print(f"Disk: {diagnosis.free_bytes / (1 << 30):.1f} GB free for {diagnosis.home}")
    for name, path in diagnosis.weights.items():
        print(f"Weights of {name}: {path or 'not on this machine; downloaded when first needed'}")
    if diagnosis.device:
        print(f"Device: {diagnosis.device_name} ({diagnosis.device})")
        print_table(
            ["check", "result", "relative error", "ms", "ms on the CPU in float32"],
            (
                [
                    result.name,
                    "FAILED" if result.failure else "passed",
                    format_number(result.relative_error),
                    format_number(result.milliseconds, format_spec=".1f"),
                    format_number(result.cpu_milliseconds, format_spec=".1f"),
                ]
                for result in diagnosis.self_test
            ),
        )
    for problem in diagnosis.problems:
        print(f"Problem: {problem}")
    print(f"Found {format_count(len(diagnosis.problems), 'problem')}.")
