"""Shipped into containers as `kyarn.py`, on PYTHONPATH.

PYTHONPATH takes precedence over an image's installed packages, but the bundled copies must not shadow those. This
module therefore moves the bundle to the end of `sys.path`, and replaces itself with the first `kyarn` package found.
"""

import importlib
import os
import sys

if __name__ == "kyarn":
    _directory = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _directory] + [
        os.path.join(_directory, "bundled")
    ]
    del sys.modules["kyarn"]
    importlib.import_module("kyarn")
