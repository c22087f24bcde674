"""Runs the rows, prints each figure beside its peer's, and writes them as JSON. Exits with 1 if a target is missed."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import platform
import sys
import traceback
from pathlib import Path

from tests.support.harness import ROOT, NamespaceHandle, kube


def main() -> int:
    rows = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("rows"))])]
    modules = {name: importlib.import_module(f"bench.rows.{name}") for name in rows}
    default_rows = [name for name, row in modules.items() if not getattr(row, "BY_NAME_ONLY", False)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--rows", type=lambda text: text.split(","), default=default_rows, help=f"of {','.join(rows)}")
    parser.add_argument("--output", type=Path, default=ROOT / "build/bench.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"no row is named {', '.join(sorted(unknown))}; there are {', '.join(rows)}")

    version = kube.send_request("GET", "/version").json()["gitVersion"]
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Kubernetes {version}, load {os.getloadavg()[0]:.1f}"
    print(machine)
    results, failed_rows = [], []
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    for name in arguments.rows:
        row = modules[name]
        print(f"\n{name}: {(row.__doc__ or '').strip()}", flush=True)
        with NamespaceHandle.create_temporary(f"bench-{name}") as namespace:
            try:
                for figure in row.run(namespace):
                    print(f"  {figure.describe()}", flush=True)
                    derived = {"median": figure.median, "ratio": figure.ratio, "met": figure.met}
                    results.append({"row": name, **dataclasses.asdict(figure), **derived})
                    arguments.output.write_text(json.dumps({"machine": machine, "figures": results}, indent=2) + "\n")
            except Exception:  # the remaining rows can still be measured
                traceback.print_exc()
                failed_rows.append(name)
        # The deletion of the namespace would otherwise slow down the next row.
        kube.run_kubectl("wait", "--for=delete", f"namespace/{namespace.name}", "--timeout=5m", timeout=310)
    print(f"\nWritten to {arguments.output}")
    missed = [result["name"] for result in results if not result["met"]]
    for heading, names in ("Missed", missed), ("Rows that raised an exception", failed_rows):
        if names:
            print(f"{heading}: {'; '.join(names)}")
    return 1 if missed or failed_rows else 0


if __name__ == "__main__":
    sys.exit(main())
