"""One reader for each file format. A reader parses the header; workers read the values later, in parts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
