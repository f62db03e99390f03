"""A sweep: a grid of settings, learned from the same rows and scored on the same held-out rows."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
