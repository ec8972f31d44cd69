"""Errors, formatting, logging, progress and file names, which every layer uses."""
