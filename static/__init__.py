"""Styles and ES modules of the pages."""
