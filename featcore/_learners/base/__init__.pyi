from .estimator import Estimator, LearnerTraits
from .families import (
    CodingEstimator,
    LinearEstimator,
    NotConvergedWarning,
    covariance_bytes,
    refuse_missing,
    sample_bytes,
)
from .in_a_run import (
    can_warm_start,
    check_for_run,
    fit_in_run,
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
    "LearnerTraits",
    "LinearEstimator",
    "NotConvergedWarning",
    "can_warm_start",
    "check_for_run",
    "covariance_bytes",
    "fit_in_run",
    "held_out_sample",
    "model_files",
    "recorded_arguments",
    "refuse_missing",
    "sample_bytes",
    "training_arguments",
    "traits_of",
    "with_validation",
]
