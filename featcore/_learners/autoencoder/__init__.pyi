from .estimator import SparseAutoencoder

__all__ = ["SparseAutoencoder"]
