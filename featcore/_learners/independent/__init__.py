"""Linear filters whose outputs are sparse or independent: ICA, and reconstruction ICA."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
