"""What each atom responds to: one pass over a model's codes, its examples in context, and the explorer's pages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
