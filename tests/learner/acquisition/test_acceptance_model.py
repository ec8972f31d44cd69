import cv2
import numpy as np
from scipy.optimize import minimize

from learner.acquisition import acceptance_model
from learner.acquisition.acceptance_model import ProposalFeatures


def create_blob(blur, size=200):
    foreground = cv2.circle(np.zeros((size, size), np.float32), (size // 2,) * 2, size // 8, 1, -1)
    foreground = cv2.GaussianBlur(foreground, (0, 0), blur * size / 200)
    return np.stack([1 - foreground, foreground])


def predict_prior_acceptance(probabilities):
    return acceptance_model.predict_acceptance(
        acceptance_model.PRIOR, [acceptance_model.compute_proposal_features(probabilities)]
    )[0]


def test_predict_acceptance_ranks_blurred_mask_lower_at_any_size():
    assert (
        predict_prior_acceptance(create_blob(1))
        > 0.9
        > 0.4
        > predict_prior_acceptance(create_blob(8))
    )
    assert (
        abs(
            predict_prior_acceptance(create_blob(3))
            - predict_prior_acceptance(create_blob(3, 1200))
        )
        < 0.05
    )


def test_fit_weights_finds_posterior_mode():
    rng = np.random.default_rng(0)
    features = [ProposalFeatures(sureness=a, elsewhere=b) for a, b in rng.normal(size=(300, 2))]
    accepted = np.array([item.elsewhere + rng.normal() < 0 for item in features])
    sample_weights = rng.choice([0.5, 1], 300)

    def compute_cost(weights):
        probabilities = acceptance_model.predict_acceptance(weights, features).clip(
            1e-12, 1 - 1e-12
        )
        prior = (((weights - acceptance_model.PRIOR) / acceptance_model._PRIOR_STD) ** 2).sum() / 2
        return prior - sample_weights @ np.log(np.where(accepted, probabilities, 1 - probabilities))

    fitted_weights = acceptance_model.fit_weights(features, accepted, sample_weights)
    assert np.allclose(fitted_weights, minimize(compute_cost, acceptance_model.PRIOR).x, atol=0.02)
    assert np.array_equal(acceptance_model.fit_weights([], [], []), acceptance_model.PRIOR)
