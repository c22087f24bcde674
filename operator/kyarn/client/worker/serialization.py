"""Serializes an Executor's functions, arguments and outcomes (results or exceptions)."""

from __future__ import annotations

import pickle
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

PYTHON_VERSION = "{}.{}".format(*sys.version_info)

_PICKLE_PROTOCOL = 5
_VERSION_BYTES = 8
_loaded_globals: list[dict[str, Any]] = []


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a call raised. Its message is the traceback from the container."""


class CallFailed(Exception):
    """A call has no usable outcome: its worker failed, or its exception could not be unpickled by the caller."""


class _BlockList(list[bytes]):
    """A file that keeps each write separate."""

    def write(self, data: bytes) -> None:
        # The pickler passes a large buffer as it is, and it may be in Fortran order.
        self.append(data if type(data) is bytes else bytes(pickle.PickleBuffer(data).raw()))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_code = False
    records_globals = False

    def reducer_override(self, obj: object) -> Any:
        self.has_code |= isinstance(obj, types.CodeType)
        reduction = super().reducer_override(obj)
        if self.records_globals and isinstance(obj, types.FunctionType) and reduction is not NotImplemented:
            create_function, arguments, *state = reduction
            return (_create_and_record_function, (create_function, arguments), *state)
        return reduction


def _create_and_record_function(
    create_function: Callable[..., types.FunctionType], arguments: tuple[Any, ...]
) -> types.FunctionType:
    function = create_function(*arguments)
    if not _loaded_globals or _loaded_globals[-1] is not function.__globals__:
        _loaded_globals.append(function.__globals__)
    return function


def take_loaded_globals() -> list[dict[str, Any]]:
    """Returns the globals of the by-value functions loaded since the last call, from pickles with `record_globals`."""
    loaded_globals = _loaded_globals.copy()
    _loaded_globals.clear()
    return loaded_globals


def dump_blocks(value: object, *, record_globals: bool = False) -> list[bytes]:
    """Returns the pickle of `value` as the pickler wrote it: in frames of about 64 KiB, and large buffers.

    The last block ends with a fixed-width trailer: the Python version if the pickle contains bytecode, else blanks.
    """
    blocks = _BlockList()
    pickler = _Pickler(blocks, protocol=_PICKLE_PROTOCOL)
    pickler.records_globals = record_globals
    pickler.dump(value)
    blocks[-1] += (PYTHON_VERSION if pickler.has_code else "").encode().ljust(_VERSION_BYTES)
    return blocks


def dumps(value: object) -> bytes:
    return b"".join(dump_blocks(value))


def loads(data: bytes) -> Any:
    # Bytecode of another Python version unpickles without an error, and then crashes or computes a wrong result.
    required_version = data[-_VERSION_BYTES:].decode().strip()
    if required_version not in ("", PYTHON_VERSION):
        raise CallFailed(
            f"code pickled by Python {required_version} cannot run in Python {PYTHON_VERSION}: "
            "give the Executor an image with the same minor version as its caller"
        )
    return pickle.loads(data)


def apply_to_chunk(function: Callable[..., object], argument_tuples: list[tuple[Any, ...]]) -> list[object]:
    """Applies `function` to one chunk of an `Executor.map` call."""
    return [function(*arguments) for arguments in argument_tuples]


def dump_result(value: object) -> bytes:
    return dumps((None, value))


def dump_error(error: BaseException) -> bytes:
    """Pickles `error` separately from its traceback, so that the traceback is delivered even if `error` is not."""
    traceback_text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    try:
        return dumps((traceback_text, dumps(error)))
    except Exception:
        return dumps((traceback_text, b""))


def load_outcome(data: bytes) -> Any:
    """Returns the call's result, or raises its exception."""
    traceback_text, value = loads(data)
    if traceback_text is None:
        return value
    try:
        error = loads(value)
    except Exception:
        last_line = traceback_text.splitlines()[-1]
        error = CallFailed(f"the call raised an exception that cannot be unpickled here: {last_line}")
    raise error from RemoteTraceback(f"\n{traceback_text.rstrip()}")
