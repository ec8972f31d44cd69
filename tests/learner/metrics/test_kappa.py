import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from statsmodels.stats.inter_rater import aggregate_raters, cohens_kappa, fleiss_kappa, to_table

from learner.metrics.kappa import kappa


def generate_verdicts(reader_count):
    rng = np.random.default_rng(reader_count)
    return (
        rng.normal(size=(400, 1))
        + rng.normal(0.3 * np.arange(reader_count), 0.7, (400, reader_count))
    ) > 0


def compute_table_kappa(table, groups=None):
    return kappa([dict(enumerate(row)) for row in table.tolist()], groups or range(len(table)))


def test_kappa_is_cohen_for_two_readers():
    table = generate_verdicts(2)
    actual = compute_table_kappa(table)
    reference = cohens_kappa(to_table(table.astype(int))[0])
    assert (actual.kind, actual.raw) == ("Cohen", np.mean(table[:, 0] == table[:, 1]))
    assert (
        actual.kappa == pytest.approx(cohen_kappa_score(*table.T)) == pytest.approx(reference.kappa)
    )
    assert actual.interval == pytest.approx((reference.kappa_low, reference.kappa_upp), abs=0.012)


@pytest.mark.parametrize("reader_count", [3, 5])
def test_kappa_is_fleiss_for_more_readers(reader_count):
    table = generate_verdicts(reader_count)
    assert compute_table_kappa(table).kappa == pytest.approx(
        fleiss_kappa(aggregate_raters(table.astype(int))[0])
    )


def test_kappa_is_fleiss_for_varying_reader_pairs():
    table = generate_verdicts(2)
    actual = kappa(
        [{i % 3: a, (i + 1) % 3: b} for i, (a, b) in enumerate(table.tolist())], range(400)
    )
    assert actual.kappa == pytest.approx(fleiss_kappa(aggregate_raters(table.astype(int))[0]))


def test_kappa_interval_ignores_repeated_photos_of_patient():
    table = generate_verdicts(2)
    repeated = compute_table_kappa(table.repeat(4, 0), np.arange(400).repeat(4).tolist())
    assert repeated.interval == pytest.approx(compute_table_kappa(table).interval)


def test_kappa_is_undefined_for_constant_verdicts():
    actual = compute_table_kappa(np.ones((5, 2), bool))
    assert (actual.raw, actual.kappa, actual.interval) == (1, None, None)
