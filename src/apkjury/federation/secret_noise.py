"""Randomness that nobody can replay: an AES-CTR stream under a key from the operating system."""

import os

import numpy as np

from apkjury.arrays import Floats, Ints

WORD_RANGE = 2.0**32


class SecretNoise:
    """Reading the system's generator for every number would take longer than the training."""

    def __init__(self) -> None:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        self._stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(os.urandom(16))).encryptor()

    def _words(self, count: int) -> Ints:
        return np.frombuffer(self._stream.update(bytes(4 * count)), np.uint32)

    def sample(self, rows: int, rate: float) -> Ints:
        """Poisson sampling: each row independently, with a probability of at most `rate`."""
        return np.flatnonzero(self._words(rows) < int(rate * WORD_RANGE))

    def normal(self, count: int, deviation: float) -> Floats:
        """By the Box-Muller transform."""
        radius, angle = self._words(count + count % 2).astype(np.float32).reshape(2, -1)
        radius = np.sqrt(-2 * deviation**2 * np.log((radius + 0.5) / WORD_RANGE))
        angle *= 2 * np.pi / WORD_RANGE
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]

    def laplace(self, scale: float) -> float:
        first, second = np.log((self._words(2) + 0.5) / WORD_RANGE)
        return float(scale * (first - second))
