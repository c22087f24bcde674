"""usage.sh on the files of both cgroup versions, of which a cluster has only one."""

import subprocess
from pathlib import Path

import pytest

import kyarn.sidecar

MIB = 1 << 20
USAGE_SCRIPT = Path(kyarn.sidecar.__file__).with_name("usage.sh")


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def measure(request, tmp_path):
    def run_function(command, *, peak, anonymous=0, shared=0, cache=0, written=0, kernel=0, high_water_mark=1):
        cached = f"inactive_file {cache * MIB // 2}\nactive_file {cache * MIB // 2}\nshmem {shared * MIB}\n"
        version_1 = {
            "memory/memory.stat": f"rss {anonymous * MIB}\nrss_huge {MIB}\n{cached}total_rss {anonymous * MIB}\n",
            "memory/memory.max_usage_in_bytes": f"{peak * MIB}\n",
            "memory/memory.kmem.max_usage_in_bytes": f"{kernel * MIB}\n",
            "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
            "cpuacct/cpuacct.usage": "5000000\n",
        }
        version_2 = {
            "cgroup.controllers": "cpu memory\n",
            "memory.stat": f"anon {anonymous * MIB}\nanon_thp {MIB}\n{cached}slab {kernel * MIB}\n",
            "memory.peak": f"{peak * MIB}\n",
            "memory.events": "oom 9\noom_kill 3\n",
            "cpu.stat": "usage_usec 5000\n",
        }
        files = (version_1 if request.param == 1 else version_2) | {
            "1/io": f"rchar: 1\nread_bytes: 0\nwrite_bytes: {written * MIB}\ncancelled_write_bytes: {written * MIB}\n",
            "1/status": "Name:\tbusybox\nVmHWM:\t    1024 kB\n",
            "27/status": f"Name:\tpython\nVmHWM:\t{high_water_mark * 1024} kB\n",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        definitions = f"_k_cgroup={tmp_path} _k_proc={tmp_path} _k_id=c1; _k_queue_event() {{ echo $1; }}"
        script = f"{definitions}; . {USAGE_SCRIPT}; {command}"
        return [line.split() for line in subprocess.check_output(["sh", "-c", script], text=True).splitlines()]

    return run_function


def test_a_sample_has_the_programs_memory_and_its_high_water_mark(measure):
    events = measure("_k_report_usage", peak=9000, anonymous=5000, shared=20, cache=2000, high_water_mark=6000)
    assert events == [["peak", str(6000 * MIB)], ["usage", "c1", str(5020 * MIB), "5000", "3"]]


@pytest.mark.parametrize(
    ("rss", "previous_peak", "cgroup", "expected"),
    [
        pytest.param(100, 0, {"peak": 900, "cache": 800}, 100, id="page cache"),
        pytest.param(100, 0, {"peak": 900, "written": 800}, 100, id="a deleted file"),
        pytest.param(100, 0, {"peak": 460, "cache": 50, "kernel": 10}, 400, id="four processes"),
        pytest.param(100, 900, {"peak": 900}, 100, id="a reused slot"),
        pytest.param(106, 0, {"peak": 100}, 100, id="libraries charged to another cgroup"),
        pytest.param(100, 0, {"peak": 0}, 100, id="no peak in the kernel"),
    ],
)
def test_the_peak_is_this_containers_own(measure, rss, previous_peak, cgroup, expected):
    events = measure(f"_k_previous_peak={previous_peak * MIB}; _k_queue_peak {rss * MIB}", **cgroup)
    assert max(int(value) for _, value in events) == expected * MIB


@pytest.mark.parametrize(("first_peak", "expected"), [(5, "low"), (16, "high"), (0, "high")])
def test_rss_is_measured_unless_the_cgroups_peak_is_known_and_low(measure, first_peak, expected):
    events = measure("_k_queue_peak 0; _k_has_low_peak && echo low || echo high", peak=first_peak)
    assert events[-1] == [expected]


def test_a_container_after_trivial_ones_gets_its_peak_from_the_cgroup(measure):
    events = measure(f"_k_previous_peak={5 * MIB}; _k_queue_peak 0", peak=320, cache=15, kernel=5)
    assert events == [["peak", str(300 * MIB)]]
