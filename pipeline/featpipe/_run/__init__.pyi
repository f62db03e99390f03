from .job import Job, run
from .planning import training_source
from .sweeping import SweepJob, parse_grid, sweep

__all__ = ["Job", "SweepJob", "parse_grid", "run", "sweep", "training_source"]
