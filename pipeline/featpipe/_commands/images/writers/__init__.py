"""One writer for each file format. A writer takes an image a box at a time, and keeps what it can of its geometry."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
