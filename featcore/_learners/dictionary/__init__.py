"""Dictionary learning: code the rows with the atoms fixed, then refit the atoms to the codes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
