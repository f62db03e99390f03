"""Draw what six methods learn from the same patches, side by side.

python examples/compare_learners.py [--photos FOLDER] [--output learners.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from skimage import color, data, util
from sklearn.feature_extraction.image import extract_patches_2d

import featcore as fc


def read_photos(folder: Path | None) -> list[np.ndarray]:
    if folder is None:
        in_color = [color.rgb2gray(photo) for photo in (data.astronaut(), data.chelsea(), data.coffee())]
        return in_color + [util.img_as_float(photo) for photo in (data.camera(), data.grass(), data.gravel())]
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    photos = [np.asarray(Image.open(path).convert("F")) for path in paths]
    return [photo / (photo.max() or 1) for photo in photos]


def cut_patches(photos: list[np.ndarray], size: int, count: int) -> np.ndarray:
    each = -(-count // len(photos))
    cut = [extract_patches_2d(photo, (size, size), max_patches=each, random_state=0) for photo in photos]
    rows = np.concatenate(cut, dtype=np.float32).reshape(-1, size * size)
    return rows - rows.mean(axis=1, keepdims=True)


def learn(X: np.ndarray) -> dict[str, np.ndarray]:
    """Each method's rows of weights. Those of the last four apply to whitened patches."""
    zca = fc.Whitening("zca", epsilon=0.01 * X.var()).fit(X)
    white, many = zca.transform(X), 2 * X.shape[1]
    ica = fc.ICA(random_state=0).fit(X)
    autoencoder = fc.SparseAutoencoder(many, penalty="topk", k=X.shape[1] // 12, random_state=0)
    return {
        "PCA": fc.PCA().fit(X).components_[: ica.n_components_],
        "ZCA": zca.components_,
        "ICA": zca.transform(ica.mixing_.T + zca.mean_),
        "RICA": fc.RICA(many, random_state=0).fit(white).components_,
        "Top-k autoencoder": autoencoder.fit(white).components_,
        "Dictionary": fc.DictionaryLearning(many, coder=fc.Lasso(1.0), random_state=0).fit(white).components_,
    }


def mosaic(weights: np.ndarray, size: int) -> np.ndarray:
    across = int(np.ceil(np.sqrt(len(weights))))
    tiles = (weights / np.abs(weights).max(axis=1, keepdims=True)).reshape(-1, size, size)
    return util.montage(tiles, fill=np.nan, grid_shape=(across, across), padding_width=1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw what six methods learn from the same patches.")
    parser.add_argument("--photos", type=Path, help="a folder of photos; by default, scikit-image's samples")
    parser.add_argument("--size", type=int, default=10, help="a patch's side")
    parser.add_argument("--count", type=int, default=100_000, help="how many patches")
    parser.add_argument("--output", type=Path, default=Path("learners.png"))
    given = parser.parse_args()
    learned = learn(cut_patches(read_photos(given.photos), given.size, given.count))
    figure = Figure(figsize=(12, 8.6), layout="constrained")
    for axes, (name, weights) in zip(figure.subplots(2, 3).flat, learned.items(), strict=True):
        axes.imshow(mosaic(weights, given.size), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        axes.set_title(f"{name}: {len(weights)}")
        axes.set_axis_off()
    figure.savefig(given.output, dpi=90)
    print(f"Drew {given.output}")


if __name__ == "__main__":
    main()
