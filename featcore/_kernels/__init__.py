"""Numba kernels: the inner loops of coding and learning. They trust their arguments and allocate nothing."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
