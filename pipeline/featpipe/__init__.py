"""From files to a published model: sources, Zarr datasets, the Dask engine and the stages of a run."""

from typing import TYPE_CHECKING

from featcore._lazy import lazy_names

# Workers import this package for its tasks alone, and readers of codes need no Dask.
__all__, __getattr__, __dir__ = lazy_names(
    __name__,
    {
        "run": "_run",
        "versions": "_history",
        "rollback": "_history",
        "write_patches": "_write_patches",
        "encode": "_encode",
        "denoise": "_apply.restore",
        "inpaint": "_apply.restore",
        "features": "_apply.features",
        "report": "_report.on_rows",
        "read_codes": "_codes",
        "read_labels": "_codes",
        "read_origins": "_dataset",
        "Settings": "_settings",
    },
)

if TYPE_CHECKING:
    from featpipe._apply.features import features as features
    from featpipe._apply.restore import denoise as denoise
    from featpipe._apply.restore import inpaint as inpaint
    from featpipe._codes import read_codes as read_codes
    from featpipe._codes import read_labels as read_labels
    from featpipe._dataset import read_origins as read_origins
    from featpipe._encode import encode as encode
    from featpipe._history import rollback as rollback
    from featpipe._history import versions as versions
    from featpipe._report.on_rows import report as report
    from featpipe._run import run as run
    from featpipe._settings import Settings as Settings
    from featpipe._write_patches import write_patches as write_patches
