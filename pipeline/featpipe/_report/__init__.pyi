from .advice import ScoredModel
from .page import render_page
from .pictures import draw_atoms
from .review import Review, review_model
from .summary import changes, figures, finite_or_none, rejection, scored_rows

__all__ = [
    "Review",
    "ScoredModel",
    "changes",
    "draw_atoms",
    "figures",
    "finite_or_none",
    "rejection",
    "render_page",
    "review_model",
    "scored_rows",
]
