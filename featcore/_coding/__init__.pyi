from .advice import empty_message, nearly_empty, spread_sample, unfinished_message
from .atoms import checked_atoms, norms_of, reciprocal, writable_view
from .batches import concatenate_codes, take_rows, to_csr
from .coder import Coder, check_coder, check_coder_class
from .encoding import encode, encode_rows, prepare_for
from .gram_encoder import GRAM_LIMIT, GramEncoder
from .lasso import Lasso
from .lp import Lp
from .memory import coder_bytes
from .mp import MP
from .network import ACTIVATIONS, Layer, Network, apply_layers, dense
from .omp import OMP
from .prepared import PreparedCoder
from .registry import CODERS, coder_from_run_file, package_of_coder
from .threshold import SoftThreshold

__all__ = [
    "ACTIVATIONS",
    "CODERS",
    "GRAM_LIMIT",
    "MP",
    "OMP",
    "Coder",
    "GramEncoder",
    "Lasso",
    "Layer",
    "Lp",
    "Network",
    "PreparedCoder",
    "SoftThreshold",
    "apply_layers",
    "check_coder",
    "check_coder_class",
    "checked_atoms",
    "coder_bytes",
    "coder_from_run_file",
    "concatenate_codes",
    "dense",
    "empty_message",
    "encode",
    "encode_rows",
    "nearly_empty",
    "norms_of",
    "package_of_coder",
    "prepare_for",
    "reciprocal",
    "spread_sample",
    "take_rows",
    "to_csr",
    "unfinished_message",
    "writable_view",
]
