from .dicom_series import DICOM
from .edf import EDF
from .mrc import MRC
from .nifti import NIFTI
from .physionet import WFDB

__all__ = ["DICOM", "EDF", "MRC", "NIFTI", "WFDB"]
