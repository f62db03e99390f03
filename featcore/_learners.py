"""The learners that a run file can name. A new one needs a line here, and none in the pipeline."""

from featcore._dictionary.estimator import DictionaryLearning
from featcore._estimator import Estimator
from featcore._pca import PCA

LEARNERS: dict[str, type[Estimator]] = {"dictionary": DictionaryLearning, "pca": PCA}
