"""JSON logging."""

import json
import subprocess
import sys
from datetime import datetime

LOGGING_PROGRAM = """
import logging, warnings
from prometheus_client import REGISTRY
from kyarn.server import monitoring
monitoring.start_logging()
log = logging.getLogger("kyarn.x")
log.debug("unseen")
log.info("a %s", 'name"\\n{', extra={"application": "train"})
warnings.warn("old")
try:
    1 / 0
except ZeroDivisionError:
    log.exception("stopping")
print(REGISTRY.get_sample_value("kyarn_complaints_total", {"level": "ERROR"}))
"""


def test_each_record_is_one_line_of_json():
    process = subprocess.run([sys.executable, "-c", LOGGING_PROGRAM], capture_output=True, text=True, check=True)
    info, warning, error = map(json.loads, process.stderr.splitlines())
    assert datetime.fromisoformat(info.pop("time")).tzinfo
    assert info == {"level": "INFO", "logger": "kyarn.x", "message": 'a name"\n{', "application": "train"}
    assert (warning["level"], error["level"], process.stdout) == ("WARNING", "ERROR", "1.0\n")
    assert "ZeroDivisionError" in error["exception"]
