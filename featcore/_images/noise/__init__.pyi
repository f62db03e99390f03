from .base import Noise
from .estimation import FEW_CHANNELS, NoiseKind, find_noise
from .given import check_noise, given_noise

__all__ = ["FEW_CHANNELS", "Noise", "NoiseKind", "check_noise", "find_noise", "given_noise"]
