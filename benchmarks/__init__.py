"""Benchmarks. Run one from the checkout, as in `python -m benchmarks.default_learner`."""
