from .coding import code_rows
from .contrast import settle_contrast
from .covariance import measure_covariance
from .gate import apply_gate
from .headers import read_all_headers
from .learning import Trained, keep_model, learn
from .publishing import RunResults, publish
from .report import review_run
from .rows import load_rows, warn_of_lost_readers
from .runner import StageRunner, Supervisor, unsupervised
from .splitting import Split, split_rows
from .whitening import whiten

__all__ = [
    "RunResults",
    "Split",
    "StageRunner",
    "Supervisor",
    "Trained",
    "apply_gate",
    "code_rows",
    "keep_model",
    "learn",
    "load_rows",
    "measure_covariance",
    "publish",
    "read_all_headers",
    "review_run",
    "settle_contrast",
    "split_rows",
    "unsupervised",
    "warn_of_lost_readers",
    "whiten",
]
