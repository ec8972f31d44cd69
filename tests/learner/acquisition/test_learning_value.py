import numpy as np

from learner.acquisition.learning_value import compute_class_uncertainty, estimate_learning_values


def test_uncertainty_is_in_the_classes_that_compete():
    probabilities = np.zeros((4, 20, 20), np.float32)
    probabilities[1, :10] = 1
    probabilities[2:, 10:] = 0.5
    first, second, third = compute_class_uncertainty(probabilities)
    assert first == 0
    assert 0.49 < second == third <= 0.5


def test_doubt_about_rare_class_outweighs_more_about_common_one():
    values = estimate_learning_values([[0.3, 0]] * 10 + [[0.5, 0], [0, 0.2], []])
    assert values[11] > values[10] > values[0] > values[12] > 0
