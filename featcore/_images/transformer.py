"""`PatchFeatures`: `features` as a scikit-learn transformer, which can learn its own model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from featcore._base import InputError, check_count
from featcore._coding import Lasso
from featcore._engine import as_matrix, generator, seed_of
from featcore._images.arrays import ChannelAxis
from featcore._images.grid import PatchGrid, whole
from featcore._images.input_image import InputImage
from featcore._images.patch_shape import Lengths, per_axis
from featcore._images.pooled_features import FeatureExtractor, common_width, features, input_images
from featcore._learners import DictionaryLearning, Estimator, Whitening
from featcore._model import EPSILON_SHARE, ContrastNormalization, Model, Preprocessing, as_model

_SIDE = 6
_WHITENING_EPSILON = 0.1
"""Contrast-normalised patches have a variance of about 1."""


class PatchFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Extract features from images for a classifier, by encoding their patches and pooling the codes.

    Unless a ``model`` is given, `fit` samples patches, normalises their mean and contrast, whitens them, and fits
    ``learner`` to them.

    Parameters
    ----------
    model
        A trained `Model` or its path, to use instead of learning one.
    learner
        The `Estimator` to fit to the patches. The default is `DictionaryLearning` with 512 atoms and the lasso, for at
        most 3 epochs.
    patch_size
        The side of a patch. The default is 6, or the patch size of ``model``.
    n_patches
        The maximum number of patches that `fit` samples.
    image_shape
        The shape of one image. Give it if each row of ``X`` is a flattened image.
    grid, pooling, signs, stride, channel_axis, n_jobs
        As for `features`.
    random_state
        The seed for sampling the patches and for the learner.

    Attributes
    ----------
    model_ : Model
        The model, including all preprocessing. It can be saved and used with `features`, or with the ``features``
        command.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        learner: Estimator | None = None,
        patch_size: Lengths | None = None,
        n_patches: int = 100_000,
        image_shape: Sequence[int] | None = None,
        grid: Lengths = 3,
        pooling: Literal["max", "mean"] = "max",
        signs: Literal["split", "abs"] = "split",
        stride: Lengths = 1,
        channel_axis: ChannelAxis = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.learner = learner
        self.patch_size = patch_size
        self.n_patches = n_patches
        self.image_shape = image_shape
        self.grid = grid
        self.pooling = pooling
        self.signs = signs
        self.stride = stride
        self.channel_axis = channel_axis
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the model from ``X``, a list or an array of images, and return the estimator.

        If a ``model`` was given, nothing is learned. ``y`` is ignored.
        """
        if self.model is not None and self.learner is not None:
            raise InputError("give either a model to use or a learner to fit, not both")
        pictures = input_images(self._images(X), self.channel_axis)
        model = self._learn(pictures) if self.model is None else as_model(self.model)
        plan = FeatureExtractor(model, self.grid, self.pooling, self.signs, self.stride, self.patch_size)
        self._n_features_out, self.model_ = common_width((plan, each) for each in pictures), model
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the pooled features of the images in ``X``, with shape (n_images, cells × signs × atoms)."""
        check_is_fitted(self)
        names = "grid", "pooling", "signs", "stride", "patch_size", "channel_axis", "n_jobs"
        return features(self._images(X), self.model_, **{name: getattr(self, name) for name in names})

    def _images(self, X: Any) -> Any:
        if self.image_shape is None:
            if len(getattr(X, "shape", ())) == 2:
                raise InputError(
                    f"X is {X.shape}: if it is one image, pass [X]; "
                    "if each row is a flat image or a signal, give its image_shape"
                )
            return X
        rows, shape = as_matrix(X, "X"), per_axis("image_shape", self.image_shape, np.size(self.image_shape))
        if rows.shape[1] != math.prod(shape):
            raise InputError(f"image_shape is {shape}, but a row of X has {rows.shape[1]} values")
        return rows.reshape(-1, *shape)

    def _learn(self, pictures: list[InputImage]) -> Model:
        check_count("n_patches", self.n_patches)
        area = per_axis("patch_size", _SIDE if self.patch_size is None else self.patch_size, len(pictures[0].extent))
        channels, seed = max(each.channels for each in pictures), seed_of(self.random_state)
        if pictures[0].is_photo:
            channels = 3 if channels > 2 else 1
        rows = _draw(pictures, (*area, channels), self.n_patches, seed)
        energies = np.square(ContrastNormalization(True, None).apply(rows)).mean(axis=1, dtype=np.float64)
        if not energies.any():
            raise InputError(f"there is nothing to learn from: the images have no patch of the size {area} that varies")
        contrast = ContrastNormalization(True, float(EPSILON_SHARE * energies[energies > 0].mean()))
        rows = contrast.apply(rows[energies > 0])
        whitening = Whitening(epsilon=_WHITENING_EPSILON, n_jobs=self.n_jobs).fit(rows)
        learner = DictionaryLearning(512, coder=Lasso(), max_epochs=3) if self.learner is None else clone(self.learner)
        shared = {"random_state": seed, "n_jobs": self.n_jobs}
        learner.set_params(**{name: shared[name] for name in shared.keys() & learner.get_params()}).fit(
            whitening.transform(rows)
        )
        model = as_model([whitening, learner])
        model.settings["patches"] = {"shape": [*area, channels] if channels > 1 else list(area), "channels": channels}
        return dataclasses.replace(model, preprocessing=Preprocessing(contrast, model.preprocessing.affine))


def _draw(pictures: list[InputImage], size: tuple[int, ...], most: int, seed: int) -> np.ndarray:
    """Draw about equally many patches from each picture."""
    random, found, dtype = generator(seed, "patches"), [], np.dtype(np.float32)
    counts = np.bincount(random.permutation(len(pictures))[np.arange(most) % len(pictures)])
    for picture, count in zip(pictures, counts, strict=False):
        if len(picture.extent) != len(size) - 1:
            raise InputError(f"{pictures[0].name} and {picture.name} have different numbers of axes")
        if count and all(length >= side for length, side in zip(picture.extent, size, strict=False)):
            extent = (*picture.extent, size[-1])
            grid = PatchGrid.touching(whole(extent), extent, size)
            starts = random.choice(grid.starts, min(count, len(grid.starts)), replace=False)
            found.append(grid.cut(picture.read(grid.box[:-1], size[-1], True, dtype), starts))
    return np.concatenate([np.empty((0, math.prod(size)), dtype), *found])
