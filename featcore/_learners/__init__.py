"""The scikit-learn estimators, each in the folder of its family, and their registry."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
