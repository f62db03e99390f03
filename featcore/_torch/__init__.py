"""Arrays, searches and modules in PyTorch. Only choosing a device and recognising its arrays work without it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
