from .job import Job, run
from .planning import training_source

__all__ = ["Job", "run", "training_source"]
