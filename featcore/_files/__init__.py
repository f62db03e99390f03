"""Files and folders, by a local path or an fsspec URL.

A location is plain text and never holds a secret, so it may go into a task, a log or a stored file.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
