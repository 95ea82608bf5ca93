"""Reduce a photograph to 16 colours with K-Means. Usage: photo_colours.py [output.png]."""

import sys

import numpy as np
from matplotlib import image
from sklearn.datasets import load_sample_image

from fastml.cluster import k_means

photo = load_sample_image("china.jpg")
pixels = photo.reshape(-1, 3).astype(np.float32)
result = k_means(pixels, 16, random_state=0)
print(f"{len(pixels):,} pixels, {result.n_iter} iterations")
print(f"Root mean squared error, of 255: {np.sqrt(result.inertia / pixels.size):.1f}")

palette = result.centers.round().astype(np.uint8)
quantized = palette[result.labels].reshape(photo.shape)
output_path = sys.argv[1] if len(sys.argv) > 1 else "photo_colours.png"
image.imsave(output_path, np.hstack([photo, quantized]))
print(f"Wrote {output_path}")
