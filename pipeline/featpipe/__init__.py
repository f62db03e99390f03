"""From files to a published model: sources, Zarr datasets, the Dask engine and the stages of a run.

``__init__.pyi`` lists the public names.
"""

import lazy_loader

# Names load on first use: workers import this package for its tasks alone, and reading codes needs no Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
