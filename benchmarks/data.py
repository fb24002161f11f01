"""The data of the cases, in float32."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def fashion(part="train"):
    """Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), from Debian's dataset-fashion-mnist."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

    def read(name, header):
        contents = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 784)
    return images / np.float32(255), read("labels-idx1", 8).astype(int)


def pixels():
    """The 273,280 colours of scikit-learn's photograph of the Summer Palace."""
    from sklearn.datasets import load_sample_image

    return load_sample_image("china.jpg").reshape(-1, 3) / np.float32(255)


def digits():
    """The course's 5,000 handwritten digits, shuffled."""
    import scipy.io

    found = scipy.io.loadmat(str(outside("course", "ex3data1.mat")))
    order = np.random.default_rng(0).permutation(len(found["X"]))
    return found["X"][order].astype(np.float32), found["y"][order, 0].astype(int) % 10


def blobs(m, d, k, spread=1.0):
    """Rows around k centres, which overlap, and each row's centre."""
    rng = np.random.default_rng(0)
    centers, y = (spread * rng.normal(size=(k, d))).astype(np.float32), rng.integers(k, size=m)
    if m * d > 2**28:  # one thread would spend most of a GPU run here
        X = np.empty((m, d), np.float32)
        with ThreadPoolExecutor() as pool:
            list(pool.map(_fill_with_noise, rng.spawn(64), np.array_split(X, 64)))
    else:
        X = rng.standard_normal((m, d), np.float32)
    for start in range(0, m, 2**16):
        X[start : start + 2**16] += centers[y[start : start + 2**16]]
    return X, y


def _fill_with_noise(rng, rows):
    rng.standard_normal(dtype=np.float32, out=rows)


def outside(*parts):
    """A file under JAXCLASSIC_DATA."""
    if "JAXCLASSIC_DATA" not in os.environ:
        raise FileNotFoundError(f"set JAXCLASSIC_DATA to a folder with {'/'.join(parts)}")
    return Path(os.environ["JAXCLASSIC_DATA"], *parts)


def in_blocks(*arrays, size=2**14):
    """The rows in float64, a block at a time, for judging a result."""
    for start in range(0, len(arrays[0]), size):
        first, *rest = (array[start : start + size] for array in arrays)
        yield first.astype(np.float64), *rest
