"""A worker's child process, which runs the calls. Arguments: its connection's descriptor, the cache's path."""

from __future__ import annotations

import os
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kyarn.client.worker import serialization
from kyarn.client.worker.protocol import (
    INITIALIZER_ID,
    PIECE_BYTES,
    Call,
    OutcomePiece,
    Payload,
    decode_message,
    encode_message,
)


class CallRunner:
    def __init__(self, cache_directory: Path) -> None:
        self._cache_directory = cache_directory
        self._initializer_globals: dict[str, dict[str, Any]] = {}  # by module name

    def run_call(self, call: Call) -> bytes:
        """Returns the pickled outcome."""
        try:
            function = self._load_payload(call.function)
            args, kwargs = self._load_payload(call.arguments)
            loaded_globals = serialization.take_loaded_globals()
            # A function that is pickled by value has its own globals, with the values that they had in the caller.
            for variables in loaded_globals:
                variables.update(self._initializer_globals.get(variables.get("__name__", ""), {}))
            result = function(*args, **kwargs)
            if call.id != INITIALIZER_ID:
                return serialization.dump_result(result)
            for variables in loaded_globals:
                self._initializer_globals.setdefault(variables.get("__name__", ""), {}).update(variables)
            return serialization.dump_result(None)
        except BaseException as error:
            traceback.print_exc()
            return serialization.dump_error(error)

    def _load_payload(self, payload: Payload) -> Any:
        segments = (
            item if isinstance(item, bytes) else (self._cache_directory / item).read_bytes() for item in payload
        )
        return serialization.loads(b"".join(segments))


def _send_outcome(connection: Connection, call_id: int, outcome: bytes) -> None:
    for start in range(0, len(outcome), PIECE_BYTES):
        end = start + PIECE_BYTES
        connection.send_bytes(encode_message(OutcomePiece(call_id, outcome[start:end], end >= len(outcome))))


def main() -> None:
    descriptor, runner = int(sys.argv[1]), CallRunner(Path(sys.argv[2]))
    del sys.argv[1:]  # a call may parse its arguments
    os.set_inheritable(descriptor, False)
    connection, pid = Connection(descriptor), os.getpid()
    while True:
        try:
            call: Call = decode_message(connection.recv_bytes())
        except EOFError:
            return
        outcome = runner.run_call(call)
        if os.getpid() != pid:
            os._exit(0)  # the call has forked, and only the original process may use the connection
        _send_outcome(connection, call.id, outcome)
        del outcome  # it may be large


if __name__ == "__main__":
    main()
