"""What every other folder needs: error types, argument checks, threads, and the registry of extensions."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
