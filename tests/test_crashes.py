"""A sample; `benchmarks/crash_recovery.py` has the 200 kills."""

import pytest

from tests.crashes import (
    SCENARIOS,
    SyncScenario,
    kill_at_random,
    mount_small_disk,
    run_on_full_disk,
)


@pytest.fixture(params=SCENARIOS)
def scenario(request, tmp_path):
    return request.param(
        tmp_path, request.param is SyncScenario and request.getfixturevalue("label_studio")
    )


def test_killed_command_loses_nothing_and_can_run_again(scenario):
    kill_at_random(scenario, 2)


def test_command_on_full_disk_reports_it_and_loses_nothing(scenario, tmp_path):
    with mount_small_disk(tmp_path / "disk") as mounted:
        if not mounted:
            pytest.skip("this account may not mount a small disk")
        assert run_on_full_disk(scenario, tmp_path / "disk", 100_000)
