"""Parses a process's memory and CPU usage from the text of its files in /proc."""

import os
import re


def parse_memory_mebibytes(status: str, field: str = "VmHWM") -> float:
    """`status` is the text of /proc/PID/status. The default field is the peak resident memory."""
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024


def parse_cpu_seconds(stat: str) -> float:
    user, system = stat.rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
