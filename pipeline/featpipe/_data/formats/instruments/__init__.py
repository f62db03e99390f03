"""The formats of scanners, microscopes and recorders. Each is read with its library, from the ``formats`` extra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
