"""L-BFGS and Adam, which minimise any `Problem` whose objective is a mean over rows."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
