"""Whitening of spectra, and detection of outliers from the training distribution."""

from dataclasses import dataclass, replace

import numpy as np

from learner.spectral.settings import SpectralSettings

_PROTOTYPES_PER_CLASS = 48
_AGGREGATE_SIZE = 4  # prototypes in one mean; it divides the number of a class
_MIN_VARIANCE = 1e-5  # for classes that do not vary at all
_MAX_STD = 100.0  # in within-class standard deviations
_OUTLIER_FACTOR = 4.0  # times the 99th percentile of the training spectra's prototype distance
# The safetensors key of each field in a stored model.
_STORED_KEYS = {
    "mean": "mean",
    "std": "spread",
    "whitening_matrix": "whitener",
    "prototypes": "types",
    "outlier_threshold": "limit",
}


@dataclass(frozen=True)
class SpectralPreprocessor:
    mean: np.ndarray
    std: np.ndarray
    whitening_matrix: np.ndarray  # (bands, bands), for standardised spectra
    prototypes: np.ndarray  # (prototypes, bands): some training spectra, standardised
    outlier_threshold: np.ndarray  # (1,): a squared distance to the nearest prototype

    @classmethod
    def fit(
        cls, spectra: np.ndarray, targets: np.ndarray, settings: SpectralSettings, seed: int
    ) -> SpectralPreprocessor:
        """Estimate the fields from `spectra` (pixels, bands) and class indices `targets`."""
        mean, std = spectra.mean(0, dtype=float), spectra.std(0, dtype=float)
        std = np.maximum(std, 1e-3 * std.max() + 1e-12)
        standardised = ((spectra - mean) / std).astype(np.float32)
        whitening_matrix = np.eye(spectra.shape[1])
        if settings.whitening and settings.within_classes:
            whitening_matrix = _compute_zca(
                _subtract_class_means(standardised, targets), settings.whitening
            )
            whitening_matrix = whitening_matrix @ _compute_variance_clip(
                standardised @ whitening_matrix
            )
        elif settings.whitening:
            whitening_matrix = _compute_zca(standardised, settings.whitening)
        rng = np.random.default_rng(seed)
        members = [rng.permutation(np.flatnonzero(targets == item)) for item in np.unique(targets)]
        prototype_indices = np.concatenate(
            [item[: min(_PROTOTYPES_PER_CLASS, len(item) // 2 + 1)] for item in members]
        )
        squared_distances = _compute_nearest_distances(
            standardised, standardised[prototype_indices]
        )
        outlier_threshold = _OUTLIER_FACTOR**2 * max(np.percentile(squared_distances, 99), 1e-3)
        return cls(
            *(
                np.array(a, np.float32, ndmin=1)
                for a in (
                    mean,
                    std,
                    whitening_matrix,
                    standardised[prototype_indices],
                    outlier_threshold,
                )
            )
        )

    @classmethod
    def pop_from_arrays(cls, arrays: dict[str, np.ndarray]) -> SpectralPreprocessor:
        """Return the preprocessor that `to_arrays` wrote, and remove its keys from `arrays`."""
        return cls(**{name: arrays.pop(key) for name, key in _STORED_KEYS.items()})

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()}

    def aggregate_prototypes(self) -> SpectralPreprocessor:
        """Return a copy whose prototypes are means of similar ones, and so no pixel's spectrum."""
        remaining, means = self.prototypes, []
        while len(remaining) >= 2 * _AGGREGATE_SIZE:
            outermost = remaining[((remaining - remaining.mean(0)) ** 2).sum(1).argmax()]
            order = ((remaining - outermost) ** 2).sum(1).argsort()
            means.append(remaining[order[:_AGGREGATE_SIZE]].mean(0))
            remaining = remaining[order[_AGGREGATE_SIZE:]]
        return replace(self, prototypes=np.stack([*means, remaining.mean(0)]))

    def check_shapes(self, band_count: int) -> None:
        """Raise `ValueError` unless the fields are for spectra of `band_count` bands."""
        expected = [(band_count,), (band_count,), (band_count, band_count), (1,)]
        fields = [self.mean, self.std, self.whitening_matrix, self.outlier_threshold]
        shapes = [field.shape for field in fields]
        if shapes != expected or self.prototypes.shape[1:] != (band_count,):
            raise ValueError(f"Expected arrays for {band_count} bands, got the shapes {shapes}.")

    def whiten(self, spectra: np.ndarray) -> np.ndarray:
        """Standardise and whiten `spectra` (pixels, bands)."""
        return (spectra - self.mean) @ (self.whitening_matrix / self.std[:, None])

    def is_outlier(self, spectra: np.ndarray) -> np.ndarray:
        """Return whether each of `spectra` (pixels, bands) is far from every prototype."""
        return (
            _compute_nearest_distances((spectra - self.mean) / self.std, self.prototypes)
            > self.outlier_threshold
        )


def _subtract_class_means(standardised: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return within-class residuals.

    Whitening by these preserves a faint difference between two burns beside the large one between
    skin and table.
    """
    residuals = standardised.copy()
    for class_index in np.unique(targets):
        residuals[targets == class_index] -= standardised[targets == class_index].mean(0)
    return residuals


def _compute_zca(centred: np.ndarray, damping: float) -> np.ndarray:
    """Return a ZCA matrix, which unlike PCA keeps the order of the bands for a scan along them."""
    variances, eigenvectors = np.linalg.eigh(centred.T.astype(float) @ centred / len(centred))
    floor = damping * max(variances.mean(), _MIN_VARIANCE)
    whitening_matrix = eigenvectors / np.sqrt(variances.clip(0) + floor) @ eigenvectors.T
    return whitening_matrix / np.maximum((centred @ whitening_matrix).std(0), 0.1)


def _compute_variance_clip(whitened: np.ndarray) -> np.ndarray:
    """Return a matrix that limits each principal component's standard deviation to `_MAX_STD`.

    Otherwise the directions between very distant classes dominate the network's input.
    """
    variances, eigenvectors = np.linalg.eigh(whitened.T @ whitened / len(whitened))
    return eigenvectors * _MAX_STD / np.sqrt(variances.clip(_MAX_STD**2)) @ eigenvectors.T


def _compute_nearest_distances(spectra: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return each spectrum's squared distance to the nearest of `prototypes`."""
    products = spectra @ (-2 * prototypes.T)
    products += (prototypes**2).sum(1)
    return products.min(1) + np.einsum("nb,nb->n", spectra, spectra)
