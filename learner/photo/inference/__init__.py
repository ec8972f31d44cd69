"""Inference in stages: from photos to masks, in batches."""
