"""Classify the pixels of hyperspectral cubes."""
