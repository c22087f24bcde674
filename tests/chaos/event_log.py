"""The events that the workloads report. They are sent directly to this server, so no part of kyarn can alter them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit


class WorkloadEvent(NamedTuple):
    app: str
    attempt: str
    container: str
    role: str
    """master, task (an instance of spec.tasks), producer or consumer (in a pipeline), or worker (of a master)."""
    run: str
    """Random for each start of a command, which distinguishes a second start from a retried request."""
    type: str
    """start, half or end; from a Protocol master, also granted and completed."""
    subject: str = ""
    """A task's index, or the id of the container that a master's `granted` or `completed` event is about."""
    status: str = ""
    sequence_number: str = ""
    """Distinguishes a completion that a master received twice from a retried request."""


class EventLog:
    def __init__(self) -> None:
        self.url = ""
        self._arrival_times: dict[WorkloadEvent, float] = {}

    def get_arrival_times(self) -> dict[WorkloadEvent, float]:
        """Returns the time at which each event first arrived, in order of arrival."""
        return self._arrival_times.copy()

    def list_started_applications(self) -> set[str]:
        return {event.app for event in self.get_arrival_times()}

    @classmethod
    @contextmanager
    def serve(cls, host: str) -> Iterator[Self]:
        event_log = cls()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                event_log._arrival_times.setdefault(
                    WorkloadEvent(**dict(parse_qsl(urlsplit(self.path).query))), time.time()
                )
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        with ThreadingHTTPServer((host, 0), Handler) as server:
            event_log.url = f"http://{host}:{server.server_port}/"
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield event_log
            finally:
                server.shutdown()
