"""Denoising, and by means of it inpainting, deblurring and undoing any linear measurement."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
