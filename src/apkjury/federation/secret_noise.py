"""Randomness that nobody can replay: an AES-CTR stream under a key from the operating system."""

import os

import numpy as np

from apkjury.arrays import Floats, Ints

WORD_RANGE = 2.0**32
BLOCK = 1 << 14
_ZEROS = memoryview(bytes(4 * BLOCK))


class SecretNoise:
    """Reading the system's generator for every number would take longer than the training."""

    def __init__(self) -> None:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        self._stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(os.urandom(16))).encryptor()

    def _words(self, count: int) -> Ints:
        words = np.empty(count, np.uint32)
        for start in range(0, count, BLOCK):
            part = words[start : start + BLOCK].data.cast("B")
            self._stream.update_into(_ZEROS[: len(part)], part)
        return words

    def sample(self, rows: int, rate: float) -> Ints:
        """Poisson sampling: each row independently, with a probability of at most `rate`."""
        return np.flatnonzero(self._words(rows) < int(rate * WORD_RANGE))

    def normal(self, count: int, deviation: float) -> Floats:
        """By the Box-Muller transform, in blocks that stay in the processor's cache."""
        normals = np.empty(count + count % 2, np.float32)
        for start in range(0, len(normals), BLOCK):
            first, second = pairs = normals[start : start + BLOCK].reshape(2, -1)
            pairs[:] = self._words(pairs.size).reshape(2, -1)
            radius = np.sqrt(-2 * deviation**2 * np.log((first + 0.5) * (1 / WORD_RANGE)))
            angle = second * (2 * np.pi / WORD_RANGE)
            np.multiply(np.cos(angle), radius, out=first)
            np.multiply(np.sin(angle), radius, out=second)
        return normals[:count]

    def laplace(self, scale: float) -> float:
        first, second = np.log((self._words(2) + 0.5) / WORD_RANGE)
        return float(scale * (first - second))
