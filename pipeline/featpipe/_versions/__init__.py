"""Numbered versions of an output: publishing them, the gate before that, and the drift between them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
