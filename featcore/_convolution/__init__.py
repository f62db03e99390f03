"""Convolutional dictionaries: atoms that may lie anywhere in a signal or an image of any length."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
