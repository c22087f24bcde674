"""Tunes malloc and the garbage collector for a process with many idle connections."""

import ctypes
import gc

MMAP_THRESHOLD_BYTES = 128 << 10
GC_THRESHOLD_OBJECTS = 50_000
"""High enough that a page of a list response is freed before a collection promotes it and triggers a full one."""
_M_MMAP_THRESHOLD = -3


def tune_memory() -> None:
    """Fix glibc's mmap threshold, and raise the garbage collector's first threshold.

    Each TLS connection has a 256 KiB buffer and touches one page of it. In a separate mapping, only that page is
    resident. Unless the threshold is fixed, glibc soon raises it and serves the buffers from resident heap pages.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
    gc.set_threshold(GC_THRESHOLD_OBJECTS)
