from .advice import ScoredModel
from .comparison_page import ComparedModel, Labeller, render_comparison_page
from .forms import RowForm, time_axis
from .page import render_page
from .pictures import as_png, inline, patch_picture, shown_atoms, slices_text, stretched
from .places import Place, RowPlaces, common_folder, largest_places, position_text
from .review import Review, review_model
from .shifts import ShiftedCopies, shift_text
from .signal_page import render_signal_page
from .signal_review import ShownTiles, SignalReview, review_signals
from .summary import changes, figures, finite_or_none, rejection, row_name, scored_rows
from .sweep_page import recommendation, render_sweep_page, settings_text, sweep_table
from .templates import filled_in, model_text, visible
from .usage_picture import picture_of

__all__ = [
    "ComparedModel",
    "Labeller",
    "Place",
    "Review",
    "RowForm",
    "RowPlaces",
    "ScoredModel",
    "ShiftedCopies",
    "ShownTiles",
    "SignalReview",
    "as_png",
    "changes",
    "common_folder",
    "figures",
    "filled_in",
    "finite_or_none",
    "inline",
    "largest_places",
    "model_text",
    "patch_picture",
    "picture_of",
    "position_text",
    "recommendation",
    "rejection",
    "render_comparison_page",
    "render_page",
    "render_signal_page",
    "render_sweep_page",
    "review_model",
    "review_signals",
    "row_name",
    "scored_rows",
    "settings_text",
    "shift_text",
    "shown_atoms",
    "slices_text",
    "stretched",
    "sweep_table",
    "time_axis",
    "visible",
]
