import pytest

from annotator.jobs import priority
from annotator.jobs.priority import PauseGate, PauseRequester


class FakeClock:
    def __init__(self):
        self.now = 1_000_000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(priority, "time", fake_clock := FakeClock())
    return fake_clock


def measure_wait(gate, clock):
    start_time = clock.now
    gate.wait()
    return clock.now - start_time


def test_gate_waits_only_after_request(home, clock):
    gate = PauseGate(home)
    assert measure_wait(gate, clock) == 0
    clock.sleep(1)
    with PauseRequester(home).pause_model_work():
        pass
    assert measure_wait(gate, clock) == pytest.approx(priority.RENDER_SECONDS, abs=0.01)


def test_continuous_requests_leave_model_work_its_share(home, clock):
    gate = PauseGate(home)
    requester = PauseRequester(home)
    paused_seconds = 0
    start_time = clock.now
    for _ in range(1000):
        with requester.pause_model_work():
            paused_seconds += measure_wait(gate, clock)
        clock.sleep(0.03)
    fraction = paused_seconds / (clock.now - start_time)
    assert fraction == pytest.approx(priority.MAX_PAUSED_FRACTION, abs=0.05)


def test_gate_ignores_deadline_after_clock_is_set_back(home, clock):
    with PauseRequester(home).pause_model_work():
        clock.sleep(-3600)
        assert measure_wait(PauseGate(home), clock) == 0
