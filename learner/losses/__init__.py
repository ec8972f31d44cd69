"""Losses: one a file. Maps are (batch, 1 + classes, height, width), background first."""
