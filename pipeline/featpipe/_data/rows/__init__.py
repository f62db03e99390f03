"""Rows as datasets: shards that are read in place, copies of the others, and subsets of either."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
