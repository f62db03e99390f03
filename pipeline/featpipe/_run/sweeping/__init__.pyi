from .grid import parse_grid
from .job import SweepJob, sweep

__all__ = ["SweepJob", "parse_grid", "sweep"]
