"""Randomness derived from (seed, round, client, purpose), never carried from one use to the next.

That is why the number of workers, the order of replies and a resume change no bit.
"""

import hashlib

import numpy as np
import torch


def derive(*key: int | str) -> int:
    """A 63-bit seed that depends on every item of `key`."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def torch_generator(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive(*key))


def numpy_generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(*key))
