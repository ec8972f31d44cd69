"""Measure labels, in centimetres where a photo has a scale."""
