from .full_batch import LBFGS_BYTES, FullBatchLbfgs, LbfgsState
from .mini_batch import MiniBatchAdam
from .problem import Average, Evaluation, Problem, over_rows
from .terms import SMOOTHING, along_spheres, smooth_abs, to_unit_rows

__all__ = [
    "LBFGS_BYTES",
    "SMOOTHING",
    "Average",
    "Evaluation",
    "FullBatchLbfgs",
    "LbfgsState",
    "MiniBatchAdam",
    "Problem",
    "along_spheres",
    "over_rows",
    "smooth_abs",
    "to_unit_rows",
]
