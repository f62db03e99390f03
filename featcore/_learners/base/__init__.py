"""The `Estimator` interface that every learner implements, and how a run drives one."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
