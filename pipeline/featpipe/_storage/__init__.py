"""What a run keeps on a disk or in an object store: the output folder, its lock, codes and patches."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
