"""The non-neural baselines of MBNet's paper, from scikit-learn."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from learner.core.errors import InvalidValueError
from learner.core.types import Progress
from learner.spectral.learner import SpectralLearner


class ClassicalLearner(SpectralLearner):
    """A scikit-learn estimator. It is never stored, because loading it would unpickle."""

    estimator: Any

    @abstractmethod
    def build_estimator(self, sample_count: int, seed: int) -> Any:
        """Return an unfitted classifier for `sample_count` training spectra."""

    def fit_classifier(
        self, spectra: np.ndarray, targets: np.ndarray, seed: int, progress: Progress
    ) -> None:
        self.estimator = self.build_estimator(len(spectra), seed)
        with warnings.catch_warnings(action="ignore"):  # about classes with a single pixel
            self.estimator.fit(spectra, targets)

    def classify_spectra(self, spectra: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(spectra), self.class_count), np.float32)
        probabilities[:, self.estimator.classes_] = self.estimator.predict_proba(spectra)
        return probabilities

    def save(self) -> bytes:
        raise InvalidValueError(
            "model", f"model={self.settings.model} cannot be saved. It is for `compare` only."
        )

    def load(self, weights: bytes) -> None:
        raise InvalidValueError(
            "model", f"model={self.settings.model} cannot be loaded. It is for `compare` only."
        )


class KnnLearner(ClassicalLearner):
    def build_estimator(self, sample_count: int, seed: int) -> Any:
        return KNeighborsClassifier(min(5, sample_count))


class SvmLearner(ClassicalLearner):
    def build_estimator(self, sample_count: int, seed: int) -> Any:
        return SVC(C=100)

    def classify_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return one-hot predictions: an SVM estimates no probabilities."""
        return np.eye(self.class_count, dtype=np.float32)[self.estimator.predict(spectra)]


class ForestLearner(ClassicalLearner):
    def build_estimator(self, sample_count: int, seed: int) -> Any:
        return RandomForestClassifier(n_jobs=-1, random_state=seed)


class BoostingLearner(ClassicalLearner):
    def build_estimator(self, sample_count: int, seed: int) -> Any:
        # Without the L2 penalty, a rare class's first trees diverge.
        return HistGradientBoostingClassifier(
            max_iter=60, learning_rate=0.2, max_features=0.2, l2_regularization=1, random_state=seed
        )


class LdaLearner(ClassicalLearner):
    def build_estimator(self, sample_count: int, seed: int) -> Any:
        return LinearDiscriminantAnalysis()
