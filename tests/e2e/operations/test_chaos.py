"""A short run of `make chaos`."""

import pytest

from tests.chaos import faults, report
from tests.chaos.event_log import EventLog
from tests.chaos.runner import ChaosRun, plan_steps

pytestmark = [pytest.mark.disruptive, pytest.mark.slow]


@pytest.mark.timeout(1200)
def test_one_fault_of_each_kind_breaks_no_guarantee(namespace, host_address):
    with EventLog.serve(host_address) as event_log:
        run = ChaosRun(namespace, event_log, seed=1)
        run.execute(plan_steps(run.seed, 40, len(faults.KINDS)))
    assert not run.violations, report.format_report(run)
    assert sorted(run.injected_kinds) == sorted(faults.KINDS)
    # Logs that are reported as lost violate no guarantee, but the checker does not compare them.
    assert sum(bool(history.stdout) for history in run.evidence.histories) >= 20, report.format_report(run)
    assert sum(bool(history.outputs) for history in run.evidence.histories) >= 14, report.format_report(run)
