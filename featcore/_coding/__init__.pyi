from .advice import empty_message, nearly_empty, slow_message, spread_sample, unfinished_message
from .atom_groups import AtomGroups
from .atoms import checked_atoms, norms_of, reciprocal, typical_norm, writable_view
from .batches import concatenate_codes, from_csr, residuals_of, subtract_sparse, take_rows, to_csr, zeros_beside
from .coder import Coder, check_coder, check_coder_class, working_bytes
from .encoding import TASK_ROWS, RowCoder, encode, encode_lazily, encode_row_groups, encode_rows, prepare_for
from .gram_encoder import GramEncoder
from .gram_limit import LEAST_LIMIT, gram_limit_for, limiting_gram
from .group_lasso import GroupLasso
from .lasso import Lasso
from .lp import Lp
from .mp import MP
from .neighbours import most_alike, nearest_atoms, unit_atoms
from .network import ACTIVATIONS, Layer, Network, apply_layers, dense, largest_in_rows
from .omp import OMP
from .prepared import PreparedCache, PreparedCoder
from .registry import CODERS, coder_from_run_file, package_of_coder
from .rounds_encoder import USUAL_ROUNDS
from .row_groups import RowGroups, in_whole_groups
from .screen import Screen, is_worth_screening
from .threshold import SoftThreshold

__all__ = [
    "ACTIVATIONS",
    "CODERS",
    "LEAST_LIMIT",
    "MP",
    "OMP",
    "TASK_ROWS",
    "USUAL_ROUNDS",
    "AtomGroups",
    "Coder",
    "GramEncoder",
    "GroupLasso",
    "Lasso",
    "Layer",
    "Lp",
    "Network",
    "PreparedCache",
    "PreparedCoder",
    "RowCoder",
    "RowGroups",
    "Screen",
    "SoftThreshold",
    "apply_layers",
    "check_coder",
    "check_coder_class",
    "checked_atoms",
    "coder_from_run_file",
    "concatenate_codes",
    "dense",
    "empty_message",
    "encode",
    "encode_lazily",
    "encode_row_groups",
    "encode_rows",
    "from_csr",
    "gram_limit_for",
    "in_whole_groups",
    "is_worth_screening",
    "largest_in_rows",
    "limiting_gram",
    "most_alike",
    "nearest_atoms",
    "nearly_empty",
    "norms_of",
    "package_of_coder",
    "prepare_for",
    "reciprocal",
    "residuals_of",
    "slow_message",
    "spread_sample",
    "subtract_sparse",
    "take_rows",
    "to_csr",
    "typical_norm",
    "unfinished_message",
    "unit_atoms",
    "working_bytes",
    "writable_view",
    "zeros_beside",
]
