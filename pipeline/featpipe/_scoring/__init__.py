"""The pass that codes every row with a finished model, stores the codes, and scores the model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
