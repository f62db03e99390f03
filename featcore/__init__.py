"""Sparse coding, dictionary learning, PCA, whitening, ICA and sparse autoencoders: arrays in, arrays out.

Samples and atoms are rows, so ``X ≈ codes @ atoms``. ``__init__.pyi`` lists the public names.
"""

import lazy_loader

__version__ = "0.2.0"

# Names load on first use, so that a program which only encodes does not wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
