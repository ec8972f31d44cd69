"""A significance test of whether one model is worse than another, on the same photos."""

import numpy as np
from scipy.special import stdtr  # scipy.stats takes most of a second to import

SIGNIFICANCE_LEVEL = 0.025  # one-sided


def compute_p_value(patient_gains: np.ndarray) -> np.ndarray:
    """The one-sided p-value of a paired t-test that the mean of `patient_gains` is below zero.

    `patient_gains` is (..., patients): each patient's mean Dice, new minus old. Between equally
    good models a gain is symmetric about zero, so the test keeps its level in small samples.
    """
    patient_count = patient_gains.shape[-1]
    # Gains that are all equal have no variance; the floor keeps their statistic finite.
    std = np.maximum(patient_gains.std(-1, ddof=1), 1e-12)
    return stdtr(patient_count - 1, patient_gains.mean(-1) / std * patient_count**0.5)
