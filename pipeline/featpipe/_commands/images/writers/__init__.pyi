from .base import OutputImage, Sink, Writer
from .mapped import MappedValues
from .registry import WRITERS, writer_for

__all__ = ["WRITERS", "MappedValues", "OutputImage", "Sink", "Writer", "writer_for"]
