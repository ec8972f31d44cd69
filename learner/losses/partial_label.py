"""A marginal loss for partial labels: a pixel's candidate classes count as one class."""

import torch
from torch import Tensor

_LOG_ZERO = -1e4  # finite, so that 0 * log(0) is 0


def merge_candidate_classes(
    log_probabilities: Tensor, target: Tensor, is_partial: Tensor
) -> tuple[Tensor, Tensor]:
    """Rewrite partially labelled pixels so that any loss of complete labels applies to them.

    The likeliest candidate becomes the target, and takes the summed probability of all candidates.
    The gradient then favours no candidate over another. Other pixels are unchanged.

    Args:
        log_probabilities: (batch, 1 + classes, height, width).
        target: The same shape. At a partial pixel, the plane of each candidate class is full.
        is_partial: (batch, 1, height, width).
    """
    is_candidate = target > target.amax(1, keepdim=True) / 2
    candidates = log_probabilities.masked_fill(~is_candidate, _LOG_ZERO)
    is_likeliest = torch.zeros_like(is_candidate).scatter(
        1, candidates.max(1, keepdim=True).indices, True
    )
    merged = torch.where(
        is_likeliest,
        candidates.logsumexp(1, keepdim=True),
        log_probabilities.masked_fill(is_candidate, _LOG_ZERO),
    )
    return (
        torch.where(is_partial, merged, log_probabilities),
        torch.where(is_partial, is_likeliest.to(target.dtype), target),
    )
