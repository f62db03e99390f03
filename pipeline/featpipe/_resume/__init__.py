"""Going on after a stop or a fault: checkpoints, the work folder that holds them, and retries."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
