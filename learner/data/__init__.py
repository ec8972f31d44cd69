"""Loaders: photos to training batches, and to a frozen encoder's features."""
