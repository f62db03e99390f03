"""What every other folder needs: the pipeline's error types, its logger, and phrases for messages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
