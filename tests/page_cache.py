"""What the system's cache holds of a file."""

import ctypes
import mmap
import os

import numpy as np
import pytest


def cached_bytes(path):
    mapping = np.memmap(path, mode="r")
    pages = np.zeros(-(-len(mapping) // mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mincore(mapping.ctypes, ctypes.c_size_t(len(mapping)), pages.ctypes) == 0
    return np.count_nonzero(pages & 1) * mmap.PAGESIZE


def evict(paths):
    """Skips the test on a file system that lies in RAM."""
    paths = list(paths)
    assert paths
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if cached_bytes(path):
            pytest.skip(f"{path} cannot leave the system's cache")
