"""The learners that a run file can name."""

from typing import Any

from featcore._base import Registry

DEFAULT_LEARNER = "dictionary"

LEARNERS: Registry[Any] = Registry(
    "featcore.learners",
    "featcore:Estimator",
    {
        DEFAULT_LEARNER: "featcore._learners.dictionary.estimator:DictionaryLearning",
        "convolutional": "featcore._convolution.estimator:ConvolutionalDictionary",
        "pca": "featcore._learners.linear.pca:PCA",
        "ica": "featcore._learners.independent.ica:ICA",
        "rica": "featcore._learners.independent.rica:RICA",
        "autoencoder": "featcore._learners.autoencoder.estimator:SparseAutoencoder",
    },
)
