from .cut_image import CutImage
from .feature_table import features
from .image_array import suited_to
from .map_files import maps
from .restore import denoise, inpaint

__all__ = ["CutImage", "denoise", "features", "inpaint", "maps", "suited_to"]
