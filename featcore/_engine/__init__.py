"""The block protocol: datasets as rows, the engine that sums over their blocks, and the learners' loop."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
