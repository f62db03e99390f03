"""What a run settles before it starts workers: its inputs, its digests, and the plan that follows from them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
