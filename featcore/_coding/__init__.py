"""Sparse coding. A new coder is a file beside these, and a line in `CODERS`."""

from featcore._coding.coder import Coder
from featcore._coding.lasso import Lasso
from featcore._coding.lp import Lp
from featcore._coding.mp import MP
from featcore._coding.omp import OMP
from featcore._coding.threshold import SoftThreshold

CODERS: dict[str, type[Coder]] = {"mp": MP, "omp": OMP, "lasso": Lasso, "lp": Lp, "soft_threshold": SoftThreshold}
"""By the name that run files and model files use."""
