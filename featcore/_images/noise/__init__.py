"""Kinds of noise: how each is made white, and how it is recognised in an image."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
