"""Segmentation learners and their metrics: arrays and tensors in, arrays and tensors out."""

from learner.core.wait_policy import set_default_wait_policy

set_default_wait_policy()
