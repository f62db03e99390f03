"""The stage ``report``: examine the model on a few thousand rows, for the report's charts and advice."""

from featpipe._cluster import StageContext
from featpipe._config import Settings
from featpipe._data import Dataset
from featpipe._report import Review, RowPlaces, ScoredModel, review_model
from featpipe._run.stages.coding import Coded
from featpipe._run.stages.learning import Trained
from featpipe._run.stages.splitting import Split


def review_run(
    context: StageContext, dataset: Dataset, split: Split, trained: Trained, coded: Coded, settings: Settings
) -> Review:
    """Review the model on the rows that it trained on and on those that it did not."""
    source, is_warm = dataset.summary | split.outliers, settings.warm_start is not None
    scored = ScoredModel(trained.model, coded.totals, source, coded.scores, trained.history, is_warm)
    places = split.validation_places or RowPlaces(dataset, split.training)
    return review_model(context, scored, split.training, coded.held_out, split.validation, places, settings.seed)
