from .ica import ICA
from .rica import RICA

__all__ = ["ICA", "RICA"]
