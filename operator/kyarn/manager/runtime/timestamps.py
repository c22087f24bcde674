"""Converts between seconds since the epoch and Kubernetes' RFC 3339 timestamps."""

from datetime import UTC, datetime


def format_timestamp(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
