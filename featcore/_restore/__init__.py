"""Denoising and inpainting: code every patch of an image, and average the overlaps."""
