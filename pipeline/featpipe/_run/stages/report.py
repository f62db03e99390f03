"""The stage ``report``: examine the model on a few thousand rows, for the report's charts and advice."""

from featcore._convolution import tiling_of
from featpipe._cluster import StageContext
from featpipe._config import Settings
from featpipe._data import Dataset
from featpipe._report import Review, RowPlaces, ScoredModel, ShownTiles, SignalReview, review_model, review_signals
from featpipe._run.stages.coding import Coded
from featpipe._run.stages.learning import Trained
from featpipe._run.stages.splitting import Split


def review_run(
    context: StageContext, dataset: Dataset, split: Split, trained: Trained, coded: Coded, settings: Settings
) -> Review | SignalReview:
    """Review the model on the rows that it trained on and on those that it did not."""
    places = split.validation_places or RowPlaces(dataset, split.training)
    if trained.signal_model:
        shown = ShownTiles(split.validation or split.training, coded.held_out, places, tiling_of(dataset.rows))
        return review_signals(context, trained.signal_model, shown, coded.totals.uses, coded.scores, settings.seed)
    source, is_warm = dataset.summary | split.outliers, settings.warm_start is not None
    scored = ScoredModel(trained.model, coded.totals, source, coded.scores, trained.history, is_warm)
    return review_model(context, scored, split.training, coded.held_out, split.validation, places, settings.seed)
