"""JSON logging and the Prometheus endpoint, for the operator, the store and the node cache."""

import logging
from collections.abc import AsyncIterator, Iterable

import prometheus_client
from aiohttp import web
from prometheus_client import Counter, Histogram
from pythonjsonlogger.json import JsonFormatter

from kyarn.server import listener

PORT = 8080
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


def create_counter(name: str, description: str, label: str, values: Iterable[object]) -> Counter:
    """Create a counter whose series for `values` start at 0. Otherwise rate() would miss each one's first event."""
    metric = Counter(name, description, [label])
    for value in values:
        metric.labels(value)
    return metric


def create_latency_histogram(name: str, description: str, *labels: str) -> Histogram:
    return Histogram(name, description, labels, buckets=_LATENCY_BUCKETS)


_LOGGED_PROBLEMS = create_counter(
    "kyarn_complaints_total", "Warnings and errors in its own log.", "level", ["WARNING", "ERROR"]
)


class _CountingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            _LOGGED_PROBLEMS.labels("ERROR" if record.levelno >= logging.ERROR else "WARNING").inc()
        super().emit(record)


def start_logging(level: str = "INFO") -> None:
    """Log one JSON object per line to stderr. The `extra` of a logging call becomes fields."""
    names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
    handler = _CountingHandler()
    handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)


async def handle_metrics(_: web.Request) -> web.Response:
    """Render on the event loop, not in the library's thread, so that collectors can read the server's state."""
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)


async def serve_metrics(_: web.Application) -> AsyncIterator[None]:
    """For an aiohttp application's `cleanup_ctx`: serve /metrics over plain HTTP on PORT."""
    application = web.Application()
    application.router.add_get("/metrics", handle_metrics)
    async with listener.serve_http(web.AppRunner(application, access_log=None, shutdown_timeout=1), None, PORT):
        yield
