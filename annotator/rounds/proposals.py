"""Convert a model's prediction to the mask that is proposed."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass

from annotator.imaging.masks import load_mask, store_mask, store_probabilities
from annotator.review.partial_labels import PartialLabel
from annotator.storage.blob_store import StoredFileError
from annotator.storage.home import Home
from annotator.storage.models import Image
from learner.acquisition.acceptance_model import ProposalFeatures, compute_proposal_features
from learner.acquisition.candidate_masks import generate_alternatives, is_similar
from learner.core.types import ClassMap, Prediction


@dataclass(frozen=True)
class ProposedMask:
    image_id: int
    mask_sha256: str | None  # None: every candidate is similar to a rejected mask
    probabilities_sha256: str
    features: ProposalFeatures
    compared_hashes: frozenset[str]  # the rejected masks that it was compared with


def _load_intact_masks(home: Home, hashes: Set[str]) -> Iterator[ClassMap]:
    """Skip damaged files: a model's mask has no original, so one would block every round."""
    for sha256 in hashes:
        with suppress(StoredFileError):
            yield load_mask(home, sha256)


def to_proposed_mask(
    home: Home,
    image: Image,
    prediction: Prediction,
    rejected: Set[str],
    repeat: bool = False,
    partial_label: PartialLabel | None = None,
) -> ProposedMask:
    """Store the predicted mask or, if it is similar to a rejected one, an alternative.

    With the photo's `partial_label`, the mask only decides what that leaves open.
    """
    if partial_label:
        prediction = Prediction(
            partial_label.confine(prediction.mask, prediction.probabilities),
            partial_label.confine_probabilities(prediction.probabilities),
        )
    features = compute_proposal_features(prediction.probabilities)
    features.rejections = min(len(rejected), 2)
    rejected_masks = [] if repeat else list(_load_intact_masks(home, rejected))
    candidates = iter([prediction.mask])
    if is_similar(prediction.mask, rejected_masks):
        features.second_choice = 1
        candidates = generate_alternatives(prediction.probabilities, image.size, rejected_masks)
        if partial_label:
            confined = (partial_label.confine(m, prediction.probabilities) for m in candidates)
            candidates = (mask for mask in confined if not is_similar(mask, rejected_masks))
    mask = next(candidates, None)
    return ProposedMask(
        image.id,
        None if mask is None else store_mask(home, mask),
        store_probabilities(home, prediction.probabilities),
        features,
        frozenset(rejected),
    )
