"""Plans a run from its seed, executes it, and collects the evidence."""

import collections
import contextlib
import itertools
import random
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from kyarn import Client, NotFound, Selection
from kyarn.api.constants import SLOT_LABEL
from tests.chaos import checker, faults, workloads
from tests.chaos.backlog import DEFAULT_SIZE, Backlog
from tests.chaos.checker import ApplicationHistory, Evidence, Violation
from tests.chaos.event_log import EventLog
from tests.chaos.outputs import compute_digest
from tests.chaos.retries import wait_until_with_retry
from tests.chaos.workloads import Workload
from tests.support.harness import Json, NamespaceHandle, build_pool_manifest, kube
from tests.support.harness.application import get_true_conditions

MAX_ACTIVE_APPLICATIONS = 10
POOL_SIZE = 3
"""Smaller than the load, so that applications get both recycled slots and new pods."""
TIMEOUT_SECONDS = 180
"""Longer than the operator's resync period of two minutes, for which it may miss a deletion."""
BACKLOG_FAULT = "restart_operator_under_deletions"
DATA_FAULTS = ("stop_store_for_a_minute", BACKLOG_FAULT)
"""Each begins while a dedicated pipeline runs, and another pipeline and an upload are submitted during it."""
SLOW_FAULTS = ("restart_api_server", *DATA_FAULTS)


class Fault(NamedTuple):
    kind: str
    delay: float
    after: str | None = None
    """The application that must have started first."""


class Preparation(NamedTuple):
    """Waits for the previous fault to end, so that the next pipeline is still running when its own fault begins."""

    needs_backlog: bool


type Step = Workload | Fault | Preparation


def _iter_shuffled(rng: random.Random, kinds: Sequence[str]) -> Iterator[str]:
    """Yields `kinds` in shuffled rounds, so that each occurs once before any repeats."""
    fast_kinds = [kind for kind in kinds if kind not in SLOW_FAULTS]
    # Slow faults are in only every third round, because each takes a minute or more: after the API server restarts, the
    # kubelets' watches back off for that long.
    for round_kinds in itertools.cycle([kinds, fast_kinds, fast_kinds]):
        yield from rng.sample(round_kinds, len(round_kinds))


def plan_steps(seed: int, applications: int, fault_count: int, kinds: Sequence[str] = faults.KINDS) -> list[Step]:
    """Returns the applications, with the faults spread evenly among them. Each of DATA_FAULTS adds 3 applications."""
    rng = random.Random(seed)
    steps: list[Step] = [
        Workload(f"{kind}-{number}", kind, rng.randint(2, 6))
        for number, kind in zip(range(applications), _iter_shuffled(rng, workloads.KINDS), strict=False)
    ]
    for number, kind in zip(range(fault_count), _iter_shuffled(rng, kinds), strict=False):
        steps.insert((number + 1) * applications // fault_count + number, Fault(kind, rng.uniform(0, 2)))
    return [expanded for index, step in enumerate(steps) for expanded in _expand_step(step, index)]


def _expand_step(step: Step, index: int) -> Iterator[Step]:
    if not (isinstance(step, Fault) and step.kind in DATA_FAULTS):
        yield step
        return
    yield Preparation(needs_backlog=step.kind == BACKLOG_FAULT)
    running = Workload(f"pipeline-before-{index}", "pipeline", 15)
    yield running
    yield step._replace(after=running.name)
    yield from (Workload(f"{kind}-during-{index}", kind, 3, is_urgent=True) for kind in workloads.DATA_KINDS)


def _poll_until(timeout_seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def _list_resources(plural: str, namespace: str | None, selector: str = "") -> list[Json]:
    return wait_until_with_retry(lambda: [kube.list_resources(plural, namespace, selector)], f"a list of {plural}")[0]


class ChaosRun:
    def __init__(
        self, namespace: NamespaceHandle, event_log: EventLog, seed: int, backlog_size: int = DEFAULT_SIZE
    ) -> None:
        self.namespace, self.event_log, self.seed = namespace, event_log, seed
        self.timeline: list[tuple[float, str]] = []
        self.injected_kinds: list[str] = []
        self.violations: list[Violation] = []
        self.evidence = Evidence([], [], set(), 0, 0)
        self._backlog = Backlog(backlog_size)
        self._faults = faults.Faults(namespace, random.Random(seed), self._backlog)
        self._uploads: dict[str, Json] = {}
        self._submitted: list[Workload] = []
        self._active: list[Workload] = []

    def execute(self, steps: Sequence[Step]) -> None:
        run_errors = []
        try:
            self._upload_inputs([step for step in steps if isinstance(step, Workload)])
            self.namespace.apply(build_pool_manifest("recycling", POOL_SIZE, reusePolicy="Recycle"))
            # Applications continue to be submitted during a fault. Faults never overlap.
            with contextlib.closing(self._backlog), ThreadPoolExecutor(1) as fault_executor:
                current_fault = fault_executor.submit(lambda: None)
                for step in steps:
                    if isinstance(step, Workload):
                        self._submit(step)
                    elif isinstance(step, Preparation):
                        current_fault.result()
                        if step.needs_backlog:
                            self._log(f"creating a backlog of {self._backlog.size} ended applications")
                            self._backlog.create()
                    else:
                        current_fault.result()
                        self._wait_for_fault_start(step)
                        current_fault = fault_executor.submit(self._inject_fault, step)
                current_fault.result()
        except Exception:
            # The submitted applications are still checked, because they may show why the run was aborted.
            run_errors = [Violation("run", "", f"the run was aborted by\n{traceback.format_exc()}")]
            self._log(run_errors[0].detail)
        _poll_until(TIMEOUT_SECONDS, lambda: not self._poll_applications())
        self._log(f"{len(self._active)} applications have not ended")
        wait_until_with_retry(
            lambda: [self.namespace.run_kubectl("delete", "slotpool", "recycling", "--ignore-not-found")],
            "the pool's deletion",
        )
        _poll_until(TIMEOUT_SECONDS, self._has_converged)
        self.evidence = self._collect_evidence()
        client = Client(self.namespace.name)
        for history in self.evidence.histories:
            if history.status.get("logAggregationStatus") == "SUCCEEDED":
                history.stdout = self._read_stdout(client, history.name)
            if history.kind in workloads.DATA_KINDS:
                history.outputs = self._read_outputs(client, history.name)
        self.violations = [*run_errors, *checker.find_violations(self.evidence)]

    def _log(self, text: str) -> None:
        self.timeline.append((time.time(), text))
        print(time.strftime("%H:%M:%S", time.gmtime()), text, flush=True)

    def _upload_inputs(self, planned: Sequence[Workload]) -> None:
        """Runs before the first fault, so that applications can be submitted while the store is stopped."""
        client = Client(self.namespace.name)
        with tempfile.TemporaryDirectory() as directory:
            for workload in planned:
                if workload.kind in workloads.DATA_KINDS:
                    self._uploads[workload.name] = client.upload(workload.write_upload(Path(directory)), "input")

    def _write_application(self, method: str, name: str, body: Json) -> None:
        url, media_type = (
            kube.build_path("applications", self.namespace.name, name),
            "merge-patch+json" if name else "json",
        )

        def send_once() -> bool:
            try:
                kube.send_request(method, url, body, headers={"Content-Type": f"application/{media_type}"})
            except kube.ApiRequestError as error:
                if name or error.status != 409:  # 409: an earlier try created it, and the response was lost
                    raise
            return True

        wait_until_with_retry(send_once, f"{method} {url}")

    def _poll_applications(self) -> int:
        """Kills the started applications of kind `killed`, and returns the number that have not ended."""
        started, still_active = self.event_log.list_started_applications(), []
        for workload in self._active:
            application = wait_until_with_retry(self.namespace.get_application(workload.name).get, workload.name)
            if get_true_conditions(application):
                continue
            still_active.append(workload)
            if workload.kind == "killed" and workload.name in started and not application["spec"].get("kill"):
                self._write_application("PATCH", workload.name, {"spec": {"kill": True}})
        self._active = still_active
        return len(still_active)

    def _submit(self, workload: Workload) -> None:
        if (
            not workload.is_urgent
            and len(self._active) >= MAX_ACTIVE_APPLICATIONS
            and not _poll_until(TIMEOUT_SECONDS, lambda: self._poll_applications() < MAX_ACTIVE_APPLICATIONS)
        ):
            names = [active.name for active in self._active]
            raise AssertionError(f"none of {names} ended in {TIMEOUT_SECONDS} s")
        self._write_application(
            "POST", "", workload.build_manifest(self.event_log.url, self._uploads.get(workload.name))
        )
        self._submitted.append(workload)
        self._active.append(workload)

    def _wait_for_fault_start(self, fault: Fault) -> None:
        # When one of the newest applications has started, the others are likely to be in every phase.
        newest = {fault.after} if fault.after else {workload.name for workload in self._submitted[-5:]}
        _poll_until(
            TIMEOUT_SECONDS if fault.after else 15,
            lambda: not self._poll_applications() or newest & self.event_log.list_started_applications(),
        )
        time.sleep(fault.delay)
        self._log(
            f"{fault.kind} begins, with {self._poll_applications()} active of {len(self._submitted)} applications"
        )

    def _inject_fault(self, fault: Fault) -> None:
        self._log(f"{fault.kind} is over: {getattr(self._faults, fault.kind)()}")
        self.injected_kinds.append(fault.kind)

    def _has_converged(self) -> bool:
        """Whether no ended application violates a rule that the operator may still satisfy later."""
        transient_rules = {"logs", "pods", "capacity"}
        evidence = self._collect_evidence()
        for history in evidence.histories:
            history.events = []  # no logs have been read yet
        active_names = {workload.name for workload in self._active}
        return not any(
            violation.rule in transient_rules and violation.app not in active_names
            for violation in checker.find_violations(evidence)
        )

    def _collect_evidence(self) -> Evidence:
        statuses = {
            application["metadata"]["name"]: application.get("status", {})
            for application in _list_resources("applications", self.namespace.name)
        }
        histories = {
            name: ApplicationHistory(name, kind, statuses.get(name, {}), {}, []) for name, kind, *_ in self._submitted
        }
        for attempt in _list_resources("appattempts", self.namespace.name):
            histories[attempt["spec"]["application"]].attempts[attempt["spec"]["number"]] = attempt["status"]
        for event in self.event_log.get_arrival_times():
            histories[event.app].events.append(event)
        samples = faults.wait_for_operator_metrics()
        return Evidence(
            histories=list(histories.values()),
            pods=_list_resources("pods", self.namespace.name),
            disrupted=self._faults.disrupted,
            charged_pods=samples['kyarn_cluster_used{resource="pods"}'],
            live_pods=sum(map(checker.is_live, _list_resources("pods", None, SLOT_LABEL))),
        )

    def _read_stdout(self, client: Client, name: str) -> dict[str, str]:
        def read_once() -> list[dict[str, str]]:
            stdout: dict[str, str] = collections.defaultdict(str)
            with contextlib.suppress(NotFound):
                for piece in client.logs(name, Selection(files=("stdout",)), settle=False):
                    stdout[piece.container.id] += piece.data.decode(errors="replace")
            return [dict(stdout)]

        return wait_until_with_retry(read_once, f"the logs of {name}")[0]

    def _read_outputs(self, client: Client, name: str) -> dict[str, str]:
        def download_once() -> list[dict[str, str]]:
            with tempfile.TemporaryDirectory() as directory:
                paths = client.store().download_outputs(client.get(name).uid, Path(directory))
                return [{str(path.relative_to(directory)): compute_digest(path.read_bytes()) for path in paths}]

        return wait_until_with_retry(download_once, f"the outputs of {name}")[0]
