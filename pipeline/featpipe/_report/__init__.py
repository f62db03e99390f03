"""``report.html``: diagnostics on a sample of rows, the advice that follows, and the page that shows them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
