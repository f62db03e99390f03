from .estimator import Estimator, LearnerTraits
from .families import (
    CodingEstimator,
    LinearEstimator,
    NotConvergedWarning,
    refuse_missing,
)
from .footprint import (
    Footprint,
    block_height,
    covariance_bytes,
    moments_bytes,
    rows_bytes,
    sample_bytes,
    sums_bytes,
    window_bytes,
)
from .in_a_run import (
    can_warm_start,
    check_for_run,
    fit_in_run,
    footprint_of,
    held_out_sample,
    model_files,
    recorded_arguments,
    training_arguments,
    traits_of,
    with_validation,
)
from .registry import DEFAULT_LEARNER, LEARNERS

__all__ = [
    "DEFAULT_LEARNER",
    "LEARNERS",
    "CodingEstimator",
    "Estimator",
    "Footprint",
    "LearnerTraits",
    "LinearEstimator",
    "NotConvergedWarning",
    "block_height",
    "can_warm_start",
    "check_for_run",
    "covariance_bytes",
    "fit_in_run",
    "footprint_of",
    "held_out_sample",
    "model_files",
    "moments_bytes",
    "recorded_arguments",
    "refuse_missing",
    "rows_bytes",
    "sample_bytes",
    "sums_bytes",
    "training_arguments",
    "traits_of",
    "window_bytes",
    "with_validation",
]
