"""Formats the instance counts of an application's tasks."""

from collections.abc import Sequence

from kyarn.cli.output import format_table
from kyarn.client.models import TaskInstanceCounts


def format_totals(counts: Sequence[TaskInstanceCounts]) -> str:
    """Formats the sums over all tasks, for a status line."""
    total, succeeded, failed, running, stopped = (
        sum(getattr(task, field) for task in counts) for field in ("total", "succeeded", "failed", "running", "stopped")
    )
    text = f"{succeeded}/{total} succeeded, {failed} failed, {running} running"
    return f"{text}, {stopped} stopped" if stopped else text


def format_counts_table(counts: Sequence[TaskInstanceCounts]) -> str:
    rows = ([task.name, task.total, task.running, task.succeeded, task.failed, task.stopped] for task in counts)
    return format_table(["TASK", "TOTAL", "RUNNING", "SUCCEEDED", "FAILED", "STOPPED"], rows)
