"""Simulated pig skin."""

import numpy as np

from annotator.spectral.synthetic import WAVELENGTHS, compute_skin_reflectance
from tests.support import (
    SHARED_DATA,
    needs_shared,
)


@needs_shared
def test_simulated_skin_is_within_measured_range():
    table = np.loadtxt(
        SHARED_DATA / "skin_spectra/nist_skin_reflectance.csv", delimiter=",", skiprows=1
    )
    measured = np.stack([np.interp(WAVELENGTHS, table[:, 0], spectrum) for spectrum in table.T[1:]])
    simulated = compute_skin_reflectance(0, 0.034, 0.006)
    assert ((measured.min(0) <= simulated) & (simulated <= measured.max(0))).mean() > 0.95
    assert np.sqrt(((measured - simulated) ** 2).mean(1)).min() < 0.025
