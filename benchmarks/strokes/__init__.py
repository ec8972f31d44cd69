"""Fit and measure the guided strokes."""
