"""The built-in master's event loop: passes the operator's events to the planner, and executes its actions."""

import math
import time

from kyarn.client.amrm.application_master import ApplicationMaster
from kyarn.client.amrm.messages import AttemptEnded, Json, Launch, MasterError
from kyarn.tasks.planner import FinalResult, Planner
from kyarn.tasks.progress_reporter import ProgressReporter

REPORT_INTERVAL_SECONDS = 1.0
MAX_BATCH_DELAY_SECONDS = 0.02
BATCH_DELAY_FACTOR = 2


def run_tasks(master: ApplicationMaster, specs: list[Json]) -> FinalResult:
    """Runs the tasks to completion with a registered master, and finishes the application."""
    planner = Planner(specs, master.info.checkpoint)
    reporter = ProgressReporter(planner)
    try:
        result = _run_event_loop(master, planner, reporter)
    except AttemptEnded:
        raise
    except MasterError as error:
        # Another attempt would make the same call, and get the same error.
        result = FinalResult("FAILED", str(error))
    _send_report(master, reporter)
    master.finish(*result)
    return result


def _run_event_loop(master: ApplicationMaster, planner: Planner, reporter: ProgressReporter) -> FinalResult:
    # `wake` makes this poll return at once. An earlier attempt's containers must be counted before the first ask.
    master.wake()
    events = master.poll()
    last_report_time, has_unreported_changes = -math.inf, True
    while True:
        now = time.monotonic()
        actions = planner.plan_actions(events, now)
        if result := planner.finish_if_done(actions.start):
            return result
        _start_containers(master, actions.start)
        master.stop(*actions.stop)
        master.release(*actions.release)
        for ask in actions.asks:
            master.ask(
                ask.container_count,
                request_id=ask.request_id,
                priority=ask.priority,
                profile=ask.profile,
                gang=ask.gang,
            )
        has_unreported_changes = has_unreported_changes or bool(events)
        if has_unreported_changes and now >= last_report_time + REPORT_INTERVAL_SECONDS:
            _send_report(master, reporter)
            last_report_time, has_unreported_changes = now, False
        next_report_time = last_report_time + REPORT_INTERVAL_SECONDS if has_unreported_changes else math.inf
        events = master.poll(min(planner.get_next_deadline(), next_report_time) - time.monotonic())


def _start_containers(master: ApplicationMaster, launches: list[Launch]) -> None:
    """Then pauses in proportion to the call's duration: a busy operator gets fewer calls, with more in each."""
    if launches:
        start_time = time.monotonic()
        master.start(*launches)
        time.sleep(min(BATCH_DELAY_FACTOR * (time.monotonic() - start_time), MAX_BATCH_DELAY_SECONDS))


def _send_report(master: ApplicationMaster, reporter: ProgressReporter) -> None:
    report = reporter.build_report()
    master.report(report.progress, checkpoint=report.checkpoint, summary=report.summary)
