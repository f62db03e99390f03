from .feature_table import features
from .restore import denoise, inpaint

__all__ = ["denoise", "features", "inpaint"]
