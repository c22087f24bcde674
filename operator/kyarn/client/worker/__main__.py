"""`python -m kyarn.client.worker VERSION`: the command of an Executor's containers."""

import os
import sys
from pathlib import Path

from kyarn.client.worker import protocol
from kyarn.client.worker.payload_cache import PayloadCache
from kyarn.client.worker.supervisor import Supervisor
from kyarn.endpoint import Endpoint
from kyarn.store.client import StoreClient


def main() -> None:
    if sys.argv[1:] != [protocol.VERSION]:
        sys.exit(f"kyarn: the Executor and the worker in {Path(__file__).parent} are of different releases of kyarn")
    work_directory = Path(os.environ["KYARN_WORK_DIR"])
    endpoint = Endpoint(
        os.environ["KYARN_RELAY_URL"],
        (work_directory / protocol.CHANNEL_FILE).read_text(),
        Path(os.environ["KYARN_CA_FILE"]).read_text(),
    )
    cache = PayloadCache(StoreClient(endpoint), work_directory / ".kyarn-payloads")
    Supervisor(endpoint, os.environ["KYARN_CONTAINER_ID"], cache).run()


if __name__ == "__main__":
    main()
