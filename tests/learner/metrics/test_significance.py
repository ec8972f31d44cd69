import numpy as np
import pytest
from scipy.stats import ttest_1samp

from benchmarks.interval_coverage import (
    NAMED_WOUNDS,
    measure_gate,
)
from learner.metrics.significance import compute_p_value


def test_compute_p_value_matches_scipy():
    gains = np.random.default_rng(0).normal(-0.05, 0.1, 7)
    assert compute_p_value(gains) == pytest.approx(ttest_1samp(gains, 0, alternative="less").pvalue)
    assert compute_p_value(np.array([[0.0] * 3, [-0.5] * 3])) == pytest.approx([0.5, 0])


@pytest.mark.parametrize("patient_count", [3, 10])
def test_gate_rarely_refuses_equal_model_and_refuses_broken_one(patient_count):
    rng = np.random.default_rng(0)
    wounds = NAMED_WOUNDS["3% failures"]
    assert measure_gate(rng, wounds, patient_count, 0, 500)[0] <= 0.05
    assert measure_gate(rng, wounds, patient_count, 0.8, 500)[0] >= 0.85
