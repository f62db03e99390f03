from .cut_image import CutImage
from .feature_table import features
from .image_array import suited_to
from .map_files import maps
from .restore import deblur, denoise, inpaint
from .writing import new_file

__all__ = ["CutImage", "deblur", "denoise", "features", "inpaint", "maps", "new_file", "suited_to"]
