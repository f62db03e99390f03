from . import active_set, greedy, shortlist
from .active_set import ActiveSet
from .candidates import gather_candidates, nominate, subtract_codes
from .centring import centre
from .dictionary import accumulate, add_gradients, descend
from .greedy import StoppingRule, least_distance
from .network import adam, some_products, top_k
from .parts import CUT_SHORT, DOUBTFUL, CodeBatch, CodingProblems, MissingValues, row_norms, soft_threshold
from .patches import gather_patches, scatter_patches
from .pooling import largest_coefficients, pool
from .simd import aligned, padded, staggered

__all__ = [
    "CUT_SHORT",
    "DOUBTFUL",
    "ActiveSet",
    "CodeBatch",
    "CodingProblems",
    "MissingValues",
    "StoppingRule",
    "accumulate",
    "active_set",
    "adam",
    "add_gradients",
    "aligned",
    "centre",
    "descend",
    "gather_candidates",
    "gather_patches",
    "greedy",
    "largest_coefficients",
    "least_distance",
    "nominate",
    "padded",
    "pool",
    "row_norms",
    "scatter_patches",
    "shortlist",
    "soft_threshold",
    "some_products",
    "staggered",
    "subtract_codes",
    "top_k",
]
