from .finding import Source, find_files, find_source
from .grouping import SourceFile
from .headers import Headers, Skipped, fetch_each, headers_of, headers_on_workers, skip_or_raise

__all__ = [
    "Headers",
    "Skipped",
    "Source",
    "SourceFile",
    "fetch_each",
    "find_files",
    "find_source",
    "headers_of",
    "headers_on_workers",
    "skip_or_raise",
]
