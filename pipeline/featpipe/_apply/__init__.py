"""Putting a model to work on image files: denoising, inpainting, and pooled features."""
