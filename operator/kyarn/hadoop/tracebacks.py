"""Finds a Python traceback in a container's stdout, to which Spark redirects a PySpark driver's stderr."""

import re

_HEADER = b"Traceback (most recent call last):"
# A syntax error in the main script is printed without the header.
_PYTHON_FRAME = re.compile(rb'^  File ".*", line \d+', re.MULTILINE)
_JAVA_FRAME = re.compile(rb"^\t+(at |\.\.\. \d+ more).*\n?", re.MULTILINE)
_ELLIPSIS = b"\n[...]\n"


def extract_traceback(output: bytes, max_bytes: int) -> bytes:
    """Returns `output` from its last traceback on, or b"" if it has none.

    The Java frames of a Py4J error are dropped, since they would push the Python frames out of `max_bytes`.
    """
    start = output.rfind(_HEADER)
    if start < 0:
        if not (frame := _PYTHON_FRAME.search(output)):
            return b""
        start = frame.start()
    text = _JAVA_FRAME.sub(b"", output[start:])
    if len(text) <= max_bytes:
        return text
    half = (max_bytes - len(_ELLIPSIS)) // 2
    return text[:half] + _ELLIPSIS + text[-half:]
