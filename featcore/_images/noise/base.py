"""What a denoiser needs to know of any kind of noise."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from featcore._images.arrays import Box, along_channels


@dataclass(frozen=True, eq=False)
class Noise(ABC):
    """Describes an image's noise. `estimate_noise` returns one, `denoise` takes one, and ``str`` puts it in words.

    Attributes
    ----------
    kind
        ``"white"``, ``"varying"``, ``"poisson"``, ``"rician"`` or ``"correlated"``.
    sigma : (n_channels,)
        The standard deviation in the image's units; a typical one, where it varies.
    doubt
        Why the estimate may be wrong, or an empty string.
    """

    kind: ClassVar[str]
    margin: ClassVar[int] = 0  # how far `whiten` reaches

    sigma: np.ndarray
    doubt: str = field(default="", kw_only=True)

    @abstractmethod
    def only(self, channels: np.ndarray) -> Self:
        """Select the noise of some channels, by their numbers."""

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """Transform (channels, ...) so that its noise is white, with a variance of about 1."""
        return values / along_channels(self.sigma, values)

    def variances(self, values: np.ndarray, box: Box) -> np.ndarray | None:
        """Return the variance that `whiten` leaves at each place of a box with these values, or None if it is 1."""
        return None

    def unwhiten(self, estimate: np.ndarray, box: Box) -> np.ndarray:
        """Turn an estimate of the mean of whitened values into one of the clean image."""
        return estimate * along_channels(self.sigma, estimate)


def in_words(numbers: np.ndarray) -> str:
    """List a number for each channel, or their range if they are many."""
    if len(numbers) > 4:
        return " to ".join(dict.fromkeys(f"{each:.3g}" for each in (numbers.min(), numbers.max())))
    return ", ".join(f"{each:.3g}" for each in numbers)
