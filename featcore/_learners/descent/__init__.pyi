from .full_batch import FullBatchLbfgs, LbfgsState
from .memory import adam_bytes, lbfgs_bytes
from .mini_batch import MiniBatchAdam, shares_wide_steps
from .problem import AdamStep, Average, Evaluation, Problem, adam_step, beside, over_rows
from .streaming import Reservoir, StreamingAdam
from .terms import SMOOTHING, along_spheres, smooth_abs, to_unit_rows

__all__ = [
    "SMOOTHING",
    "AdamStep",
    "Average",
    "Evaluation",
    "FullBatchLbfgs",
    "LbfgsState",
    "MiniBatchAdam",
    "Problem",
    "Reservoir",
    "StreamingAdam",
    "adam_bytes",
    "adam_step",
    "along_spheres",
    "beside",
    "lbfgs_bytes",
    "over_rows",
    "shares_wide_steps",
    "smooth_abs",
    "to_unit_rows",
]
