import numpy as np
import pytest
from scipy.ndimage import distance_transform_cdt
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, confusion_matrix

from learner.core.registry import CUBE_LEARNERS
from learner.core.types import Example, Photo, ignore_progress
from learner.spectral import learner as spectral_learner
from learner.spectral.cross_validation import (
    Folds,
    LabelledCube,
    compute_accuracy,
    get_fold_gap,
    score_folds,
)


def build_settings(name="quick", **changes):
    return CUBE_LEARNERS.build_settings(name, {"steps": 60, **changes})


def create_learner(settings, class_count):
    return CUBE_LEARNERS.create_learner(settings.model, settings, class_count)


def generate_cube(seed=0, parts=({},), noise=0.3, classes=3):
    """Return a cube with vertical stripes of classes, and `parts` as horizontal bands."""
    rng = np.random.default_rng(seed)
    mask = np.uint8(np.tile(np.arange(60) // 10 % classes + 1, (60, 1)))
    cube = np.float32(
        np.sin(mask[..., None] * np.linspace(0, 3, 24)) + rng.normal(0, noise, (60, 60, 24))
    )
    photo = Photo(None, (60, 60), None, lambda rows, columns: cube[rows, columns].copy())
    return LabelledCube(
        Example(photo, lambda: mask), lambda: np.indices((60, 60))[0] * len(parts) // 60, parts
    )


@pytest.mark.parametrize("name", [spec.name for spec in CUBE_LEARNERS.list_round_learners()])
def test_spectral_network_converges_deterministically_and_reloads(name):
    example = generate_cube().example
    models = [create_learner(build_settings(name), 3) for _ in range(3)]
    for model in models[:2]:
        model.fit([example], (), 1, ignore_progress)
    models[2].load(models[0].save())
    first, *others = (next(model.predict([generate_cube(1).example.photo])) for model in models)
    assert np.mean(first.mask == example.mask()) > 0.95
    assert all(np.array_equal(first.probabilities, other.probabilities) for other in others)


@pytest.mark.parametrize("name", ["knn", "svm", "forest", "boosting", "lda"])
def test_each_classical_baseline_learns(name):
    learner_settings = build_settings(name, pixels=100, folds=2)
    assert (
        score_folds(
            Folds([generate_cube()], learner_settings, 2, 0),
            learner_settings,
            3,
            [],
            ignore_progress,
        ).oa
        > 0.95
    )


def test_spectral_network_stops_early_without_steps():
    steps = []
    model = create_learner(build_settings("mlp", steps=None), 3)
    model.fit([generate_cube(noise=3).example], (), 0, lambda *progress: steps.append(progress))
    assert 900 <= len(steps) < 4000


def test_context_improves_accuracy_independently_of_tile_size(monkeypatch):
    noisy_cube = generate_cube(noise=2.5)
    scores = []
    for context in (0, 5):
        model = create_learner(build_settings(context=context), 3)
        model.fit([noisy_cube.example])
        [untiled] = model.predict([generate_cube(1, noise=2.5).example.photo])
        scores.append(np.mean(untiled.mask == noisy_cube.example.mask()))
    assert scores[1] > scores[0] + 0.2
    monkeypatch.setattr(spectral_learner, "_TILE", 16)  # each tile gets a margin of only 5 pixels
    [tiled] = model.predict([generate_cube(1, noise=2.5).example.photo])
    assert np.allclose(tiled.probabilities, untiled.probabilities, atol=1e-4)


@pytest.mark.parametrize(
    ("parts", "unit"),
    [
        ([{"animal": "a", "sample": "1"}, {"animal": "b", "sample": "2"}], "animal"),
        ([{"animal": "a", "sample": "1"}, {"sample": "2"}], "sample"),
        ([{"animal": "a", "sample": "1", "piece": str(n)} for n in range(4)], "piece"),
        ([{"sample": "1"}], "block"),
    ],
)
def test_folds_hold_out_largest_unit_with_gap(parts, unit):
    folds = Folds(
        [generate_cube(parts=parts)], build_settings(), get_fold_gap([build_settings()]), 0
    )
    assert folds.unit == unit
    for fold in range(folds.count):
        distances = distance_transform_cdt(folds.get_test_mask(0, fold) == 0)
        assert (
            distances[folds.get_train_mask(0, fold) > 0].min() > 5 + 1
        )  # the receptive fields do not overlap


def test_score_folds_reports_class_missing_from_training():
    cubes = [
        generate_cube(parts=[{"sample": "1"}], classes=2),
        generate_cube(parts=[{"sample": "2"}]),
    ]
    scores = score_folds(
        Folds(cubes, build_settings(), 7, 0), build_settings(), 3, [2, 3], ignore_progress
    )
    assert [line.partition(": ")[2] for line in scores.list_limitations(["a", "b", "c"])] == ["c."]
    assert sorted(scores.missing) == [[], [3]]
    assert (scores.oa, scores.burns.oa) == pytest.approx((5 / 6, 5 / 7), abs=0.02)


def test_compute_accuracy_matches_scikit_learn():
    true_classes, predicted = np.random.default_rng(0).choice(4, (2, 300), p=[0.6, 0.2, 0.1, 0.1])
    actual = compute_accuracy(confusion_matrix(true_classes, predicted))
    expected = (
        np.mean(true_classes == predicted),
        balanced_accuracy_score(true_classes, predicted),
        cohen_kappa_score(true_classes, predicted),
    )
    assert (actual.oa, actual.aa, actual.kappa) == pytest.approx(expected)


def test_quick_separates_similar_classes_despite_distant_class():
    rng = np.random.default_rng(0)
    mask = generate_cube().example.mask()
    spectra = np.stack([np.zeros(24), np.full(24, -5), np.zeros(24), np.sin(np.arange(24)) / 100])
    cube = np.float32(spectra[mask] + rng.normal(0, 0.01, (60, 60, 24)))
    photo = Photo(None, (60, 60), None, lambda rows, columns: cube[rows, columns].copy())
    model = create_learner(build_settings(steps=200), 3)
    model.fit([Example(photo, lambda: mask)])
    assert np.mean(next(model.predict([photo])).mask == mask) > 0.99


def test_score_folds_reports_cube_without_animal():
    parts = [{"animal": "a", "sample": "1"}, {"animal": "b", "sample": "2"}, {"sample": "3"}]
    learner_settings = build_settings("lda", pixels=100)
    scores = score_folds(
        Folds([generate_cube(parts=parts)], learner_settings, 2, 0),
        learner_settings,
        3,
        [],
        ignore_progress,
    )
    assert scores.unit == "sample"
    assert "Animals are not held out" in scores.list_limitations(list("abc"))[0]
