"""Recovering images from the measurements of any linear operator."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import fft, ndimage, sparse
from scipy.sparse.linalg import LinearOperator
from skimage import data

import featcore as fc

PHOTO = data.camera()[80:208:2, 180:308:2].astype(np.float64)


def psnr(found, truth):
    return 10 * np.log10(255**2 / np.square(np.abs(found - truth)).mean())


def k_space(shape, share=0.25):
    radii = np.linalg.norm(np.meshgrid(*map(fft.fftfreq, shape), indexing="ij"), axis=0)
    ranks = np.random.default_rng(0).random(shape) * radii**2
    kept = ranks <= np.quantile(ranks, share)

    def back(samples):
        spectrum = np.zeros(shape, complex)
        spectrum[kept] = samples
        return fft.ifftn(spectrum, norm="ortho")

    return LinearOperator(
        (kept.sum(), math.prod(shape)), lambda x: fft.fftn(x.reshape(shape), norm="ortho")[kept], back, dtype=complex
    )


def measure(operator, image, sigma):
    exact = operator @ image.ravel()
    noise = np.random.default_rng(1).normal(0, sigma, (2, len(exact)))
    return exact + noise[0] + (1j * noise[1] if np.iscomplexobj(exact) else 0)


def zero_filled(operator, measured, shape=PHOTO.shape):
    return (operator.H @ measured).reshape(shape)


MRI = k_space(PHOTO.shape)


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0, 3, 10])
def test_a_quarter_of_k_space_with_and_without_sigma(sigma):
    measured = measure(MRI, PHOTO, sigma)
    told, blind = (psnr(fc.restore(measured, MRI, PHOTO.shape, sigma=each), PHOTO) for each in (sigma, None))
    assert told > psnr(np.abs(zero_filled(MRI, measured)), PHOTO) + 3 and blind > told - 1.5


@pytest.mark.slow
def test_an_image_with_a_phase_needs_a_complex_dtype():
    y, x = np.indices(PHOTO.shape) / 64
    measured = measure(MRI, image := PHOTO * np.exp(1j * (1 + 3 * x * y - 2 * y)), 1)
    found = fc.restore(measured, MRI, PHOTO.shape, dtype=np.complex64)
    assert found.dtype == np.complex64 and psnr(found, image) > psnr(zero_filled(MRI, measured), image) + 3
    with pytest.warns(fc.FeatcoreWarning, match="dtype=complex"):
        fc.restore(measured, MRI, PHOTO.shape, recipe="fast")


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "scale", "offset"), [(1e-20, 1, 0), (1e12, 1e-30, 0), (1, 1, 1e9)])
def test_scales_do_not_matter(gain, scale, offset):
    expected = fc.restore(measure(MRI, PHOTO, 2), MRI, PHOTO.shape, sigma=2, recipe="fast")
    measured = measure(gain * MRI, scale * PHOTO + offset, sigma := 2 * gain * scale)
    found = fc.restore(measured, gain * MRI, PHOTO.shape, sigma=sigma, recipe="fast")
    assert psnr((found - offset) / scale, expected) > 60


@pytest.mark.slow
def test_the_identity_denoises_and_threads_change_nothing():
    noisy = measure(identity := sparse.eye(PHOTO.size), PHOTO, 20).reshape(PHOTO.shape)
    found = fc.restore(noisy, identity, PHOTO.shape, n_jobs=1)
    assert psnr(found, PHOTO) > psnr(fc.denoise(noisy, 20), PHOTO) - 0.7
    assert_array_equal(fc.restore(noisy, identity, PHOTO.shape, n_jobs=3), found)


@pytest.mark.slow
def test_a_mosaic_of_colours():
    image = data.astronaut()[60:124, 180:244].astype(float)
    seen = np.eye(3, dtype=bool)[(np.indices((64, 64)) % 2).sum(axis=0)]
    mosaic = sparse.eye(image.size, format="csr")[seen.ravel()]
    assert psnr(fc.restore(mosaic @ image.ravel(), mosaic, image.shape, sigma=0), image) > 35


@pytest.mark.slow
def test_a_volume():
    volume = 200.0 * (ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((20, 20, 20)), 3) > 0)
    measured = measure(operator := k_space(volume.shape), volume, 1)
    plain = np.abs(zero_filled(operator, measured, volume.shape))
    assert psnr(fc.restore(measured, operator, volume.shape), volume) > psnr(plain, volume) + 3


@pytest.mark.slow
def test_a_signal_from_a_random_matrix():
    signal = 100 * np.sin(0.3 * np.arange(600)) + 60 * np.sin(1.9 * np.arange(600))
    matrix = np.random.default_rng(0).standard_normal((200, 600))
    assert psnr(fc.restore(matrix @ signal, matrix, 600, sigma=0), signal) > 45


@pytest.mark.slow
def test_a_models_atoms_serve():
    learner = fc.DictionaryLearning(72, coder=fc.OMP(3), max_epochs=2, random_state=0)
    patches = fc.extract_patches(data.astronaut()[::4, ::4, 1].astype(float), 6)
    learner.fit(patches - patches.mean(axis=1, keepdims=True))
    measured = measure(MRI, PHOTO, 1)
    found = fc.restore(measured, MRI, PHOTO.shape, learner, recipe="fast")
    assert psnr(found, PHOTO) > psnr(np.abs(zero_filled(MRI, measured)), PHOTO) + 2


def test_nothing_measured_gives_zeros():
    assert_array_equal(fc.restore(np.zeros(MRI.shape[0]), MRI, PHOTO.shape), 0)


def with_adjoint(rmatvec):
    return LinearOperator(MRI.shape, MRI.matvec, rmatvec, dtype=complex)


SAMPLES = MRI @ PHOTO.ravel()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (64, 63)}, "needs 4,032 columns"),
        ({"shape": (64, -1)}, "each length in shape"),
        ({"shape": None}, "shape must be"),
        ({"measured": SAMPLES[:9]}, "9 values, but the operator has 1,024 rows"),
        ({"measured": np.where(np.arange(len(SAMPLES)) == 5, np.nan, SAMPLES)}, r"NaN or infinity at \[5\]"),
        ({"measured": "a.npy"}, "array of numbers"),
        ({"operator": fft.fft2}, "operator must be"),
        ({"operator": 0 * MRI}, "measures nothing"),
        ({"operator": np.nan * MRI}, "gives NaN"),
        ({"operator": with_adjoint(None)}, "has no rmatvec"),
        ({"operator": with_adjoint(lambda y: y)}, "failed in rmatvec"),
        ({"operator": with_adjoint(lambda y: MRI.rmatvec(y) / 64)}, "not the adjoint"),
        ({"operator": with_adjoint(lambda y: MRI.rmatvec(y.conj()))}, "not the adjoint"),
        ({"operator": sparse.eye(*MRI.shape)}, "give dtype=complex"),
        ({"dtype": np.uint8}, "dtype must be"),
        ({"sigma": -1}, "sigma must be"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(fc.InputError, match=message):
        fc.restore(**{"measured": SAMPLES, "operator": MRI, "shape": PHOTO.shape} | changes)
