from .affine import DENSE_WIDTH, Affine, AffineRows, apply_to_all
from .contrast import (
    EPSILON_SHARE,
    ChannelNormalization,
    ContrastNormalization,
    ContrastNormalizedRows,
    OffsetNormalization,
)
from .exporting import export
from .file import ModelFile
from .foreign import ORIGIN
from .hidden_entries import check_hideable, hidden_errors, hidden_score, predicting_coder, searches_atoms
from .imputation import Imputer, complete, posteriors, precision_of
from .known_rows import count_outliers, estimated_norms, outlier_message, with_rows
from .loading import as_any_model, as_model, file_of, load, save
from .matching import SAME_ATOM, AtomMatching, column_order_in, compare, has_signed_codes, match_atoms
from .model import (
    PROJECTION,
    Model,
    check_rows,
    from_file,
    patch_mismatch,
    prepared_coder,
    preprocessed,
    recorded_patch_shape,
    reused_coder,
    sample_rate_of,
    takes_missing,
    to_file,
    with_cache,
    with_preprocessing,
)
from .preprocessing import Preprocessing
from .saelens_writing import holds_saelens_export
from .signal_model import CONVOLUTIONAL, SignalModel, is_convolutional, signal_model_in

__all__ = [
    "CONVOLUTIONAL",
    "DENSE_WIDTH",
    "EPSILON_SHARE",
    "ORIGIN",
    "PROJECTION",
    "SAME_ATOM",
    "Affine",
    "AffineRows",
    "AtomMatching",
    "ChannelNormalization",
    "ContrastNormalization",
    "ContrastNormalizedRows",
    "Imputer",
    "Model",
    "ModelFile",
    "OffsetNormalization",
    "Preprocessing",
    "SignalModel",
    "apply_to_all",
    "as_any_model",
    "as_model",
    "check_hideable",
    "check_rows",
    "column_order_in",
    "compare",
    "complete",
    "count_outliers",
    "estimated_norms",
    "export",
    "file_of",
    "from_file",
    "has_signed_codes",
    "hidden_errors",
    "hidden_score",
    "holds_saelens_export",
    "is_convolutional",
    "load",
    "match_atoms",
    "outlier_message",
    "patch_mismatch",
    "posteriors",
    "precision_of",
    "predicting_coder",
    "prepared_coder",
    "preprocessed",
    "recorded_patch_shape",
    "reused_coder",
    "sample_rate_of",
    "save",
    "searches_atoms",
    "signal_model_in",
    "takes_missing",
    "to_file",
    "with_cache",
    "with_preprocessing",
    "with_rows",
]
