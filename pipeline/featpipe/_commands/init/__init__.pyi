from .run_file import suggest

__all__ = ["suggest"]
