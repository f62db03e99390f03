"""Dask: starting or joining a cluster, checking its workers, and running a stage's tasks on them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
