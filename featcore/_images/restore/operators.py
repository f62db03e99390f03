"""Any linear measurement: checking an operator, and fitting an image to what it measured."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from featcore._base import InputError
from featcore._engine import generator
from featcore._images.restore.conjugate_gradients import conjugate_gradients, inner
from featcore._images.restore.fill import negative_laplacian

_ADJOINT_TOL = 0.02
"""A back-projection that interpolates is only near the adjoint, and still serves."""
_STEPS, _TOL = 20, 0.03
_LEAST_RIDGE = 1e-6
_START_STEPS, _START_SMOOTHING = 100, 0.01
_INVERSE_RIDGE = 1e-3


class Operator:
    """Applies a `LinearOperator` to images of (channels, ...), scaled so that its typical singular value is 1."""

    def __init__(self, given: Any, shape: tuple[int, ...], axis: int | None, dtype: np.dtype, seed: int) -> None:
        try:
            self._linear = aslinearoperator(np.asarray(given) if isinstance(given, list) else given)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"operator must be a matrix, a sparse one or a scipy.sparse.linalg.LinearOperator: {error}"
            ) from None
        self.n_measured, width = self._linear.shape
        if width != math.prod(shape):
            raise InputError(
                f"operator has the shape {self._linear.shape}, and an image of the shape {shape} needs "
                f"{math.prod(shape):,} columns"
            )
        self._shape, self._axis, self.dtype, self.gain = shape, axis, dtype, 1.0
        random = generator(seed, "probes")
        probe = self.from_image(white_noise(random, shape, dtype))
        measured = self.forward(probe)
        self.is_complex = np.iscomplexobj(measured)
        if not (largest := float(np.abs(measured).max(initial=0))):
            raise InputError("operator measures nothing: it maps an image of noise to zero")
        self.gain, measured = largest, measured / largest
        back = self.adjoint(measured)
        self._check_adjoint(probe, measured, back)
        # √(tr (AᴴA)² / tr AᴴA), which neither a null space nor one large singular value sways.
        self.gain *= math.sqrt(inner(back, back) / inner(measured, measured))

    def _check_adjoint(self, probe: np.ndarray, measured: np.ndarray, back: np.ndarray) -> None:
        """Test ``⟨Ax, y⟩ = ⟨x, Aᴴy⟩`` at y = Ax. With a random y, both sides would be near zero, right or wrong."""
        again = self.forward(back)
        for ratio in (
            inner(probe, back) / inner(measured, measured),
            inner(again, measured) / (inner(back, back) or 1),
        ):
            if not abs(ratio - 1) < _ADJOINT_TOL:
                raise InputError(
                    f"operator's rmatvec is not the adjoint of its matvec: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩ differ by a factor of "
                    f"{ratio:.3g}. It must be the conjugate transpose, and not the inverse; for an FFT, use "
                    "norm='ortho' in both. A back-projection that interpolates is only near the adjoint, so for "
                    "tomography give the projections as a sparse matrix"
                )

    def from_image(self, image: np.ndarray) -> np.ndarray:
        return image[None] if self._axis is None else np.moveaxis(image, self._axis, 0)

    def to_image(self, values: np.ndarray) -> np.ndarray:
        return values[0] if self._axis is None else np.moveaxis(values, 0, self._axis)

    def forward(self, values: np.ndarray) -> np.ndarray:
        return self._applied("matvec", self.to_image(values))

    def adjoint(self, measured: np.ndarray, keep_complex: bool = False) -> np.ndarray:
        """Back-project. For a real image, the adjoint is the real part."""
        back = self.from_image(self._applied("rmatvec", measured).reshape(self._shape))
        return back if keep_complex else (back if self.dtype.kind == "c" else back.real).astype(self.dtype, copy=False)

    def _applied(self, name: str, values: np.ndarray) -> np.ndarray:
        try:
            found = np.asarray(getattr(self._linear, name)(values.flatten()))  # a copy, which it may overwrite
        except NotImplementedError:
            raise InputError(f"operator has no {name}; it needs both matvec and its adjoint, rmatvec") from None
        except ValueError as error:
            raise InputError(f"operator of the shape {self._linear.shape} failed in {name}: {error}") from error
        if not np.isfinite(found).all():
            raise InputError(f"operator's {name} gives NaN or infinity")
        return found.astype(np.result_type(found, np.float64), copy=False) / self.gain


def white_noise(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Draw noise of σ 1, in both parts if it is complex."""
    real = random.standard_normal(shape)
    return real + 1j * random.standard_normal(shape) if dtype.kind == "c" else real


class Measurement:
    """Fits images to what an operator measured. ``sigma`` is the noise of each measured value."""

    def __init__(self, operator: Operator, measured: np.ndarray, sigma: float) -> None:
        self.operator, self.measured, self.sigma = operator, measured, sigma
        self._change = np.zeros_like(operator.adjoint(measured))

    def smooth(self) -> np.ndarray:
        """Return a first estimate, by least squares with a penalty on the gradient."""
        axes = tuple(range(1, self._change.ndim))
        return conjugate_gradients(
            lambda image: self._normal(0, image) + _START_SMOOTHING * negative_laplacian(image, axes),
            self.operator.adjoint(self.measured),
            _START_STEPS,
            1e-5,
        )

    def fit(self, image: np.ndarray, tolerance: float) -> np.ndarray:
        """Solve ``(AᴴA + ρ) change = Aᴴ(y − A image)``, from the last change, which leaves the null space alone."""
        ridge = max((self.sigma / tolerance) ** 2, _LEAST_RIDGE)
        residual = self.operator.adjoint(self.residual(image + self._change)) - ridge * self._change
        self._change += conjugate_gradients(partial(self._normal, ridge), residual, _STEPS, _TOL)
        return image + self._change

    def residual(self, image: np.ndarray) -> np.ndarray:
        return self.measured - self.operator.forward(image)

    def inverse(self, residual: np.ndarray) -> np.ndarray:
        """Return the image of least norm that all but explains a residual."""
        normal = partial(self._normal, _INVERSE_RIDGE)
        return conjugate_gradients(normal, self.operator.adjoint(residual), _STEPS, _TOL / 3)

    def _normal(self, ridge: float, image: np.ndarray) -> np.ndarray:
        return self.operator.adjoint(self.operator.forward(image)) + ridge * image
