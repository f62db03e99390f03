from . import (
    active_set,
    convolution,
    greedy,
    group_lasso,
    patch_groups,
    refitting,
    rounded_gram,
    rounds,
    screening,
    shortlist,
    simultaneous,
    top_k_layer,
)
from .active_set import ActiveSet
from .byte_product import GROUP_ROWS, PANEL_ATOMS
from .candidates import gather_candidates, nominate, subtract_codes
from .centring import centre
from .dictionary import accumulate, descend
from .greedy import StoppingRule, least_distance
from .optimizer import adam
from .parts import (
    CANCELLATION,
    CUT_SHORT,
    DOUBTFUL,
    FAINT,
    UNSEEN,
    WEAK_PIVOT,
    CodeBatch,
    CodingProblems,
    MissingValues,
    row_norms,
    soft_threshold,
)
from .patches import gather_patches, scatter_patches
from .pooling import largest_coefficients, pool
from .selection import top_k
from .simd import SHORT, aligned, padded, staggered
from .sparse_products import paired_products, some_products, subtract_products
from .top_k_layer import SparseProduct

__all__ = [
    "CANCELLATION",
    "CUT_SHORT",
    "DOUBTFUL",
    "FAINT",
    "GROUP_ROWS",
    "PANEL_ATOMS",
    "SHORT",
    "UNSEEN",
    "WEAK_PIVOT",
    "ActiveSet",
    "CodeBatch",
    "CodingProblems",
    "MissingValues",
    "SparseProduct",
    "StoppingRule",
    "accumulate",
    "active_set",
    "adam",
    "aligned",
    "centre",
    "convolution",
    "descend",
    "gather_candidates",
    "gather_patches",
    "greedy",
    "group_lasso",
    "largest_coefficients",
    "least_distance",
    "nominate",
    "padded",
    "paired_products",
    "patch_groups",
    "pool",
    "refitting",
    "rounded_gram",
    "rounds",
    "row_norms",
    "scatter_patches",
    "screening",
    "shortlist",
    "simultaneous",
    "soft_threshold",
    "some_products",
    "staggered",
    "subtract_codes",
    "subtract_products",
    "top_k",
    "top_k_layer",
]
