"""Denoise a photo with atoms that are learned from the noisy photo itself.

python examples/denoise_photo.py
"""

import numpy as np
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import featcore as fc

photo = data.camera()[60:316, 150:406]
noisy = np.clip(photo + np.random.default_rng(0).normal(0, 15, photo.shape), 0, 255).round().astype(np.uint8)

clean = fc.denoise(noisy)

print(f"Estimated sigma: {fc.estimate_sigma(noisy):.1f}")
print(f"PSNR before: {peak_signal_noise_ratio(photo, noisy):.1f}")
print(f"PSNR after: {peak_signal_noise_ratio(photo, clean):.1f}")
Image.fromarray(np.hstack([noisy, clean])).save("denoised.png")
