"""Presets: classes, review criteria and default settings."""
