"""The latency of a master's allocate calls, with and without a flood from another namespace's master."""

import statistics
import time
from collections.abc import Iterator

from bench.figures import Figure
from bench.programs import read_reported_numbers
from tests.support.harness import NamespaceHandle, wait_until
from tests.support.harness.masters import build_protocol_master

ROUNDS = 2
BASELINE_SECONDS, FLOOD_SECONDS = 2, 4
# The number of connections, and the number of asks in each call.
FLOODS = {
    "small calls on 100 connections": (100, 0),
    "small calls on 400 connections, past the limit": (400, 0),
    "calls with 1,000 asks on 8 connections": (8, 1000),
}

_PREAMBLE = """
    import asyncio, json, os, random, ssl, time, urllib.parse
    from kyarn.endpoint import TOKEN_HEADER, Endpoint

    url, token = os.environ["KYARN_RM_URL"], open(os.environ["KYARN_TOKEN_FILE"]).read().strip()
    ca = open(os.environ["KYARN_CA_FILE"]).read()
    operator = Endpoint(url, token, ca)
    operator.call("POST", "/v1/register", {})
"""

_NEIGHBOUR = f"""{_PREAMBLE}
    for number in range(20_000):
        time.sleep(random.uniform(0.005, 0.025))
        start_time = time.time()
        operator.call("POST", "/v1/allocate", dict(responseId=number, waitSeconds=0))
        print("call", start_time, time.time() - start_time)
"""

# Uses raw sockets, so that the flood costs the operator much more CPU than it costs the client.
_FLOODER = f"""{_PREAMBLE}
    address, tls = urllib.parse.urlsplit(url), ssl.create_default_context(cadata=ca)
    response_id = reply_count = 0

    async def send_calls(reader, writer, asks):
        global response_id, reply_count
        while True:
            body = b'{{"responseId": %d, "waitSeconds": 0, "asks": %s}}' % (response_id, asks)
            head = "POST /v1/allocate HTTP/1.1\\r\\nHost: kyarn\\r\\n%s: %s\\r\\nContent-Length: %d\\r\\n\\r\\n"
            writer.write((head % (TOKEN_HEADER, token, len(body))).encode() + body)
            headers = (await reader.readuntil(b"\\r\\n\\r\\n")).lower()
            reply = await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
            response_id = max(response_id, json.loads(reply).get("responseId", 0))
            reply_count += 1

    async def flood(kind, connections, asks):
        opened = [await asyncio.open_connection(address.hostname, address.port, ssl=tls) for _ in range(connections)]
        asks = json.dumps([dict(requestId=number, count=0) for number in range(asks)]).encode()
        baseline_start = time.time()
        await asyncio.sleep({BASELINE_SECONDS})
        start_time, before = time.time(), reply_count
        calls = [asyncio.create_task(send_calls(*stream, asks)) for stream in opened]
        ended, _ = await asyncio.wait(calls, timeout={FLOOD_SECONDS})
        assert not ended, ended.pop().exception()
        print("round", kind, baseline_start, start_time, time.time(), reply_count - before)
        for call, (_, writer) in zip(calls, opened):
            call.cancel()
            writer.transport.abort()

    for _ in range({ROUNDS}):
        for kind, shape in enumerate({list(FLOODS.values())}):
            asyncio.run(flood(kind, *shape))
    time.sleep(600)
"""


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    neighbour = namespace.submit("neighbour", master=build_protocol_master(_NEIGHBOUR), maxAttempts=1)
    wait_until(lambda: read_reported_numbers(neighbour, "call"), "the neighbour's first call")
    with NamespaceHandle.create_temporary("bench-flooder") as other:
        flooder = other.submit("flooder", master=build_protocol_master(_FLOODER), maxAttempts=1)
        flooder.wait_state("RUNNING")
        # Reading the log during the rounds would use CPU that the measured processes need.
        time.sleep(ROUNDS * len(FLOODS) * (BASELINE_SECONDS + FLOOD_SECONDS))
        wait_until(lambda: len(read_reported_numbers(flooder, "round")) == ROUNDS * len(FLOODS), "the floods to end")
        rounds, calls = read_reported_numbers(flooder, "round"), read_reported_numbers(neighbour, "call")

    def list_latencies(spans: list[tuple[float, float]]) -> list[float]:
        return [
            1000 * seconds for start_time, seconds in calls if any(start <= start_time < end for start, end in spans)
        ]

    baseline = list_latencies([(baseline_start, start_time) for _, baseline_start, start_time, *_ in rounds])
    for kind, name in enumerate(FLOODS):
        matching_rounds = [flood_round for flood_round in rounds if flood_round[0] == kind]
        flooded = list_latencies([(start_time, end_time) for _, _, start_time, end_time, _ in matching_rounds])
        yield Figure(f"allocate beside {name}", "ms", flooded, "in peace", baseline, times_better=0.5)
        yield Figure(
            f"its mean beside {name}", "ms", [statistics.mean(flooded)], "in peace", [statistics.mean(baseline)]
        )
        slowest = [[statistics.quantiles(latencies, n=100)[-1]] for latencies in (flooded, baseline)]
        yield Figure(f"its 99th percentile beside {name}", "ms", slowest[0], "in peace", slowest[1])
        yield Figure(
            f"the flood's answers with {name}",
            "a second",
            [flood_round[4] / FLOOD_SECONDS for flood_round in matching_rounds],
        )
