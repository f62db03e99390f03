"""The learners that a run file can name. A new one needs a line here, and none in the pipeline."""

from featcore._autoencoder.estimator import SparseAutoencoder
from featcore._dictionary.estimator import DictionaryLearning
from featcore._estimator import Estimator
from featcore._independent.ica import ICA
from featcore._independent.rica import RICA
from featcore._pca import PCA

LEARNERS: dict[str, type[Estimator]] = {
    "dictionary": DictionaryLearning,
    "pca": PCA,
    "ica": ICA,
    "rica": RICA,
    "autoencoder": SparseAutoencoder,
}
