"""A run from start to end: `job` holds the output and retries, and `pipeline` calls the stages in order."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
