from .estimator import DictionaryLearning
from .initial_atoms import cosines, from_rows
from .rules import DictionaryState, review_rows
from .statistics import BlockTask, QuadraticStatistics, StatisticsMapper
from .updates import constrained

__all__ = [
    "BlockTask",
    "DictionaryLearning",
    "DictionaryState",
    "QuadraticStatistics",
    "StatisticsMapper",
    "constrained",
    "cosines",
    "from_rows",
    "review_rows",
]
