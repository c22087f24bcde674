"""Runs a mixed load under faults on the development cluster. Exits with 1 if a guarantee was violated."""

import argparse
import dataclasses
import json
import signal
import sys

from tests.chaos import backlog, faults, report
from tests.chaos.event_log import EventLog
from tests.chaos.runner import ChaosRun, plan_steps
from tests.support.harness import ROOT, NamespaceHandle, cluster, kube


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--applications", type=int, default=100)
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--kinds", nargs="+", choices=faults.KINDS, default=faults.KINDS, help="only these faults")
    parser.add_argument("--backlog", type=int, default=backlog.DEFAULT_SIZE, help="ended applications to delete")
    arguments = parser.parse_args()
    if arguments.applications < 1 or arguments.faults < 0 or arguments.backlog < 1:
        parser.error("a run needs at least 1 application, a backlog of at least 1, and 0 or more faults")
    if kube.run_kubectl("config", "current-context").strip() != kube.CONTEXT:
        parser.error("this needs the development cluster: run `make chaos`")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fault in progress is reverted
    output_directory = ROOT / f"build/chaos-{arguments.seed}"
    output_directory.mkdir(parents=True, exist_ok=True)
    with (
        EventLog.serve(cluster.get_host_address()) as event_log,
        NamespaceHandle.create_temporary("chaos") as namespace,
    ):
        run = ChaosRun(namespace, event_log, arguments.seed, arguments.backlog)
        run.execute(plan_steps(arguments.seed, arguments.applications, arguments.faults, arguments.kinds))
        print(text := report.format_report(run))
        (output_directory / "report.txt").write_text(f"{text}\n")
        (output_directory / "evidence.json").write_text(json.dumps(dataclasses.asdict(run.evidence), default=sorted))
        (output_directory / "operator.log").write_text(cluster.SYSTEM.run_kubectl("logs", "deployment/kyarn"))
    print(f"Written to {output_directory}")
    return 1 if run.violations else 0


if __name__ == "__main__":
    sys.exit(main())
