"""Turn clinical photos into a segmentation data set and model, without drawing.

The Python API is the names in `__init__.pyi`. Each is loaded when it is first used.
"""

import logging

import lazy_loader

import learner  # noqa: F401  (sets the wait policy of native threads before any library loads)

logging.getLogger(__name__).addHandler(logging.NullHandler())

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
