"""Inspect the problems and notes of an import report."""


def get_causes(diagnostics):
    """Return each diagnostic's code, or the class of its error, by file name."""
    return {
        diagnostic.file: type(diagnostic.cause)
        if isinstance(diagnostic.cause, Exception)
        else diagnostic.cause
        for diagnostic in diagnostics
    }
