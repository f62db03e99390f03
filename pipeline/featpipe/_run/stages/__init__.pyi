from .coding import Coded, code_rows, code_whole_signals
from .comparing import Comparison, compare_data, keep_comparison, profile_data
from .contrast import settle_contrast
from .covariance import measure_covariance
from .gate import apply_gate, refuse_empty_codes
from .headers import read_all_headers
from .learning import Trained, keep_model, learn, warn_beforehand
from .publishing import RunResults, publish
from .report import review_run
from .rows import copy_to_share, load_rows, warn_of_lost_readers
from .runner import StageRunner, Supervisor, unsupervised
from .splitting import Split, split_rows
from .whitening import whiten

__all__ = [
    "Coded",
    "Comparison",
    "RunResults",
    "Split",
    "StageRunner",
    "Supervisor",
    "Trained",
    "apply_gate",
    "code_rows",
    "code_whole_signals",
    "compare_data",
    "copy_to_share",
    "keep_comparison",
    "keep_model",
    "learn",
    "load_rows",
    "measure_covariance",
    "profile_data",
    "publish",
    "read_all_headers",
    "refuse_empty_codes",
    "review_run",
    "settle_contrast",
    "split_rows",
    "unsupervised",
    "warn_beforehand",
    "warn_of_lost_readers",
    "whiten",
]
