"""Configure logging for the command line. An application that uses the API configures its own."""

import logging
import os

from annotator.utils.errors import InvalidValueError

_LEVEL_NAMES = ("DEBUG", "INFO", "WARNING", "ERROR")
_DETAILED_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


def configure_logging() -> None:
    """Write this project's records to stderr, from the level in `ANNOTATOR_LOG_LEVEL`.

    The root logger gets no handler, because pydicom's and SQLAlchemy's records quote patient data.
    """
    level_name = os.environ.get("ANNOTATOR_LOG_LEVEL") or "WARNING"
    if level_name.upper() not in _LEVEL_NAMES:
        raise InvalidValueError(
            "ANNOTATOR_LOG_LEVEL",
            f"ANNOTATOR_LOG_LEVEL must be one of {', '.join(_LEVEL_NAMES)}, got {level_name!r}.",
        )
    level = logging.getLevelNamesMapping()[level_name.upper()]
    handler = logging.StreamHandler()
    if level < logging.WARNING:
        handler.setFormatter(logging.Formatter(_DETAILED_FORMAT))
    for package in ("annotator", "learner"):
        logger = logging.getLogger(package)
        logger.setLevel(level)
        logger.handlers = [handler]
