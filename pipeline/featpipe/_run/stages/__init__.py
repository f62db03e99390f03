"""One file for each stage of a run. A stage is a function from typed inputs to a typed result."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
