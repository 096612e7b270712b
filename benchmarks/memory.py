"""Peak resident memory, as Linux counts it. Elsewhere the figures are NaN."""

import ctypes
import math
import re
import sys
from pathlib import Path


def megabytes(field="VmHWM"):
    if sys.platform != "linux":
        return math.nan
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


class Peak:
    """`added` is how far memory rose, inside the block, above what the process held before it."""

    def __init__(self, trim=True):
        self.trim = trim

    def __enter__(self):
        if sys.platform == "linux" and self.trim:
            ctypes.CDLL(None).malloc_trim(0)  # else freed memory is reused, and is not counted
            Path("/proc/self/clear_refs").write_text("5")
        self.before = megabytes("VmRSS")
        return self

    def __exit__(self, *_):
        self.added = megabytes() - self.before
