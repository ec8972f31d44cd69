"""Hyperspectral projects: cubes, their calibration, and the pig-skin protocol."""
