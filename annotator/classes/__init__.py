"""Add, rename, merge and split the classes of a project."""
