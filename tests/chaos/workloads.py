"""The applications of a run. Each command prints unique lines, and reports its progress to the event log."""

import random
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.support.harness import Json, build_application_manifest

KINDS = ("succeeds", "fails", "second", "once", "killed", "tasks", "protocol", "upload", "pipeline")
DATA_KINDS = ("upload", "pipeline")
"""The kinds that localize an upload and store outputs."""
FAILURE_STATUS = 3
MAX_ATTEMPTS = 2
INSTANCES = 4
PRODUCERS = 3
CONSUMERS = 2
UPLOAD_BYTES = 1024 * 1024
"""The smallest size that the tree cache shares."""
HALF_LINE_COUNT = 500
"""A command prints this many lines before its pause, and as many after."""

_SCRIPT = """
run=$(cat /proc/sys/kernel/random/uuid)
source="app=$KYARN_APPLICATION&attempt=$KYARN_ATTEMPT&container=$KYARN_CONTAINER_ID&role={role}&run=$run"
send_event() {{
    curl --silent --show-error --fail --noproxy '*' --max-time 5 --retry 20 --retry-delay 1 --retry-all-errors \\
        --request POST "{event_log}?$source&subject=${{KYARN_TASK_INDEX:-}}&type=$1&status=${{2:-}}" || exit 99
}}
send_event start
seq -f "$run %g" 1 {half}
send_event half
sleep {seconds}
seq -f "$run %g" $(({half} + 1)) $(({half} * 2))
{write_outputs}
send_event end {status}
exit {status}
"""

# The file that is named after the run shows whether a rerun's outputs replaced the earlier ones completely.
_WRITE_OUTPUTS = """
{{ echo "$run"; cat {inputs}; }} >"$KYARN_OUTPUT_DIR/result" || exit 98
: >"$KYARN_OUTPUT_DIR/$run"
"""

_MASTER_PROGRAM = """
    import itertools, os, sys, time, urllib.parse, urllib.request, uuid
    from kyarn import ApplicationMaster, Launch

    event_log, script, *waiting = sys.argv[1:]
    source = {
        "app": os.environ["KYARN_APPLICATION"],
        "attempt": os.environ["KYARN_ATTEMPT"],
        "container": os.environ["KYARN_CONTAINER_ID"],
        "role": "master",
        "run": str(uuid.uuid4()),
    }
    counter = itertools.count()

    def send_event(event_type, **fields):
        query = urllib.parse.urlencode({**source, **fields, "type": event_type, "sequence_number": next(counter)})
        for _ in range(20):
            try:
                return urllib.request.urlopen(f"{event_log}?{query}", b"", timeout=5).close()
            except OSError:
                time.sleep(1)
        sys.exit(99)

    send_event("start")
    with ApplicationMaster() as master:
        running = {}
        while waiting or running:
            master.ask(max(0, min(len(waiting), 2 - len(running))))
            events = master.poll()
            for container in events.allocated:
                send_event("granted", subject=container.id)
                status = running[container.id] = waiting.pop()
                master.start(Launch(container.id, script, env={"STATUS": status}, label="worker"))
            for ended in events.completed:
                send_event("completed", subject=ended.id, status=ended.exit_status)
                status = running.pop(ended.id, None)
                if status and ended.lost:
                    waiting.append(status)
        send_event("end", status=0)
"""


def format_stdout(run: str, line_count: int = 2 * HALF_LINE_COUNT) -> str:
    """Returns the first `line_count` lines of the stdout of `run`."""
    return "".join(f"{run} {number}\n" for number in range(1, line_count + 1))


def generate_upload(app: str) -> bytes:
    """The contents of an application's upload, which differ from those of every other."""
    return random.Random(app).randbytes(UPLOAD_BYTES)


def compute_outputs(run: str, inputs: bytes) -> dict[str, bytes]:
    """The files that this run leaves in $KYARN_OUTPUT_DIR after reading `inputs`."""
    return {"result": f"{run}\n".encode() + inputs, run: b""}


def build_script(event_log: str, role: str, seconds: float, status: int | str, inputs: str | None = None) -> str:
    """`inputs` is a glob pattern. If it is given, the command copies the matching files into its outputs."""
    write_outputs = _WRITE_OUTPUTS.format(inputs=inputs) if inputs else ""
    fields = {
        "event_log": event_log,
        "role": role,
        "seconds": seconds,
        "status": status,
        "write_outputs": write_outputs,
    }
    return _SCRIPT.format(half=HALF_LINE_COUNT, **fields)


class Workload(NamedTuple):
    name: str
    kind: str
    seconds: float = 0
    """The total time for which its commands sleep."""
    is_urgent: bool = False
    """Whether it is submitted regardless of the number of active applications, so that it arrives during its fault."""

    def write_upload(self, directory: Path) -> Path:
        """Returns the path to upload: a file for a pipeline, and otherwise a directory, which is sent as an archive."""
        file = directory / self.name / "data"
        file.parent.mkdir()
        file.write_bytes(generate_upload(self.name))
        return file if self.kind == "pipeline" else file.parent

    def _build_stages(self, event_log: str, upload: Json | None) -> list[Json]:
        """There are no retries, so an instance that fails because the store is stopped fails the application."""
        producer = {
            "name": "producer",
            "instances": PRODUCERS,
            "parallelism": 2,
            "files": [upload],
            "script": build_script(event_log, "producer", self.seconds / 3, 0, "input"),
        }
        consumer = {
            "name": "consumer",
            "instances": CONSUMERS,
            "dependsOn": ["producer"],
            "files": [{"name": "parts", "url": "kyarn://outputs/producer"}],
            "script": build_script(event_log, "consumer", self.seconds / 3, 0, "parts/*/result"),
        }
        return [producer, consumer]

    def build_manifest(self, event_log: str, upload: Json | None = None) -> Json:
        """For DATA_KINDS, `upload` is the entry of `files`, named `input`, for the path from write_upload."""
        spec: Json = {"maxAttempts": 1 if self.kind == "once" else MAX_ATTEMPTS}
        if self.kind == "tasks":
            task_script = build_script(event_log, "task", self.seconds / 2, 0)
            spec["tasks"] = [{"name": "part", "script": task_script, "instances": INSTANCES, "parallelism": 2}]
        elif self.kind == "pipeline":
            spec["tasks"] = self._build_stages(event_log, upload)
        elif self.kind == "upload":
            spec["master"] = {
                "script": build_script(event_log, "master", self.seconds, 0, "input/data"),
                "files": [upload],
            }
        elif self.kind == "protocol":
            arguments = [event_log, build_script(event_log, "worker", self.seconds / 2, "$STATUS"), "0", "7", "0"]
            spec["master"] = {
                "mode": "Protocol",
                "command": ["python3", "-c", textwrap.dedent(_MASTER_PROGRAM), *arguments],
            }
        else:
            statuses: dict[str, int | str] = {
                "fails": FAILURE_STATUS,
                "second": f"$((KYARN_ATTEMPT == 1 ? {FAILURE_STATUS} : 0))",
            }
            seconds = 3600 if self.kind == "killed" else self.seconds
            spec["master"] = {"script": build_script(event_log, "master", seconds, statuses.get(self.kind, 0))}
        return build_application_manifest(self.name, **spec)
