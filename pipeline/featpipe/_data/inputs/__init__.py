"""A source with its headers checked, as rows or as patches, and loading it as one dataset."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
