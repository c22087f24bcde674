"""`python -m kyarn.tasks`, in a work directory that holds tasks.json."""

import json
import sys

from kyarn.client.amrm.application_master import ApplicationMaster
from kyarn.client.amrm.messages import MasterError
from kyarn.tasks.runner import run_tasks


def main() -> None:
    with open("tasks.json", "rb") as file:
        specs = json.load(file)["tasks"]
    try:
        with ApplicationMaster() as master:
            print(run_tasks(master, specs).diagnostics)
    except MasterError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
