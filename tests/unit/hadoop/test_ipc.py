import asyncio
import contextlib
import logging
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kyarn.hadoop import frames, ipc
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Token
from kyarn.hadoop.errors import RemoteError
from kyarn.hadoop.protocols import MASTER_PROTOCOL, NODE_PROTOCOL
from tests.support.hadoop_rpc import PREAMBLE, HadoopRpcClient, RpcResponseError, build_header

TOKEN = Token(b"who", b"password", b"kind")
SLOW, REJECTED, CRASHING = 100, 101, 102


@pytest.fixture
async def port():
    next_call_arrived = asyncio.Event()

    async def handle_call(method, request):
        if request.response_id == SLOW:
            await next_call_arrived.wait()
        if request.response_id == REJECTED:
            raise RemoteError("InvalidResourceRequestException", "too large")
        if request.response_id == CRASHING:
            raise KeyError("bug")
        next_call_arrived.set()
        return pb.AllocateResponse(response_id=request.response_id)

    def find_caller(identifier, proxy_pod_uid):
        return ipc.RpcCaller([b"older", TOKEN.password], MASTER_PROTOCOL, handle_call) if identifier == b"who" else None

    server = await ipc.listen(find_caller, "127.0.0.1", 0, hint="Ask for one.")
    yield server.sockets[0].getsockname()[1]
    server.close()


@pytest.fixture
async def connection(port):
    async with await HadoopRpcClient.open(port) as connection:
        await connection.log_in(TOKEN)
        yield connection


async def is_serving(connection):
    return (await connection.call(MASTER_PROTOCOL, "allocate", response_id=7)).response_id == 7


async def test_a_slow_call_does_not_block_the_next_and_pings_get_no_response(connection):
    connection.send_request(MASTER_PROTOCOL, "allocate", pb.AllocateRequest(response_id=SLOW))
    connection.writer.write(frames.pack_frame(build_header(-4)))
    assert await is_serving(connection)
    assert connection.last_response_header.callId == 1
    assert (await connection.receive_response(pb.AllocateResponse)).response_id == SLOW
    assert connection.last_response_header.callId == 0


@pytest.mark.parametrize(
    ("protocol", "method", "response_id", "exception"),
    [
        (MASTER_PROTOCOL, "allocate", REJECTED, "InvalidResourceRequestException"),
        (MASTER_PROTOCOL, "allocate", CRASHING, "RpcServerException"),
        (MASTER_PROTOCOL, "noSuchMethod", 0, "RpcNoSuchMethodException"),
        (NODE_PROTOCOL, "stopContainers", 0, "RpcNoSuchProtocolException"),
    ],
)
async def test_a_rejected_call_leaves_the_connection_open(connection, protocol, method, response_id, exception):
    connection.send_request(protocol, method, pb.AllocateRequest(response_id=response_id))
    with pytest.raises(RpcResponseError) as raised:
        await connection.receive_response(pb.AllocateResponse)
    assert (raised.value.exception, raised.value.fatal) == (exception, False)
    assert await is_serving(connection)


@pytest.mark.parametrize("token", [TOKEN._replace(password=b"guess"), TOKEN._replace(identifier=b"other")])
async def test_a_wrong_token_is_rejected(port, token):
    async with await HadoopRpcClient.open(port) as connection:
        with pytest.raises(RpcResponseError, match=r"InvalidToken.*Ask for one"):
            await connection.log_in(token)
        assert await connection.reader.read() == b""


async def test_a_response_to_another_connections_challenge_is_rejected(port):
    async with await HadoopRpcClient.open(port) as first, await HadoopRpcClient.open(port) as second:
        nonce = await first.request_challenge()
        await second.request_challenge()
        with pytest.raises(RpcResponseError, match="InvalidToken"):
            await second.answer_challenge(TOKEN, nonce)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "serves only Hadoop IPC"),
        (b"hrpc\x04\x00\x00", "version 4"),
        (
            b"hrpc\x09\x00\x00" + frames.pack_frame(build_header(-3)),
            "SIMPLE authentication is not enabled.*Ask for one",
        ),
        (PREAMBLE + frames.pack_frame(build_header(0), pb.AllocateRequest()), "NEGOTIATE was expected"),
        (PREAMBLE + (ipc.MAX_HANDSHAKE_BYTES + 1).to_bytes(4), "over the limit"),
        (PREAMBLE + b"\0\0\0\3abc", "malformed"),
    ],
)
async def test_an_invalid_handshake_gets_an_error_and_closes_only_its_connection(
    port, connection, data, expected_message
):
    async with await HadoopRpcClient.open(port) as other_connection:
        other_connection.writer.write(data)
        with pytest.raises(RpcResponseError, match=expected_message) as raised:
            await other_connection.receive_response(pb.RpcSasl)
        assert raised.value.fatal
        assert await other_connection.reader.read() == b""
    assert await is_serving(connection)


async def test_an_oversized_call_is_rejected_before_it_is_read(connection):
    connection.writer.write((ipc.MAX_FRAME_BYTES + 1).to_bytes(4))
    with pytest.raises(RpcResponseError, match="over the limit"):
        await connection.receive_response(pb.AllocateResponse)


async def test_a_connection_is_closed_after_the_handshake_timeout(port, monkeypatch):
    monkeypatch.setattr(ipc, "HANDSHAKE_TIMEOUT_SECONDS", 0.01)
    async with await HadoopRpcClient.open(port) as other_connection:
        with contextlib.suppress(ConnectionResetError):
            assert await other_connection.reader.read() == b""


def corrupt_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(data))
        data[start : start + rng.randint(0, 3)] = rng.randbytes(rng.randint(0, 3))
    return bytes(data)


async def test_corrupt_streams_log_no_warning_and_affect_no_other_connection(port, connection, caplog):
    rng = random.Random(7)
    call = pb.RequestHeader(methodName="allocate", declaringClassProtocolName=MASTER_PROTOCOL, clientProtocolVersion=1)
    request = pb.AllocateRequest(ask=[{"resource_name": "*", "capability": {"memory": 1}}], tracking_url="x")
    handshake = PREAMBLE + frames.pack_frame(build_header(-33), pb.RpcSasl(state="NEGOTIATE"))
    handshake += frames.pack_frame(
        build_header(-33), pb.RpcSasl(state="INITIATE", token=b'username="d2hv",cnonce="c",response=0')
    )
    for round_number in range(600):
        async with await HadoopRpcClient.open(port) as other:
            if is_authenticated := round_number % 2:
                await other.log_in(TOKEN)
            other.writer.write(
                corrupt_bytes(rng, frames.pack_frame(build_header(0), call, request) if is_authenticated else handshake)
            )
            other.writer.write_eof()
            with contextlib.suppress(ConnectionResetError):
                assert b"rspauth" not in await other.reader.read()
    assert await is_serving(connection)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@given(
    st.binary(max_size=64)
    | st.builds(lambda length, rest: b"\xff" * length + rest, st.integers(0, 12), st.binary(max_size=4))
)
def test_a_frame_yields_a_complete_message_or_a_value_error(body):
    with contextlib.suppress(ValueError):
        assert frames.FrameReader(body).read_message(pb.RpcRequestHeader).HasField("callId")


async def test_large_calls_of_one_token_are_serialized_and_do_not_block_small_ones(port, connection):
    large = {"blacklist_request": {"blacklist_additions": ["x" * ipc.LARGE_FRAME_BYTES]}}
    async with await HadoopRpcClient.open(port) as second, await HadoopRpcClient.open(port) as third:
        connection.send_request(MASTER_PROTOCOL, "allocate", pb.AllocateRequest(response_id=SLOW, **large))
        await second.log_in(TOKEN)
        blocked_call = asyncio.create_task(second.call(MASTER_PROTOCOL, "allocate", response_id=8, **large))
        await third.log_in(TOKEN)
        assert not blocked_call.done()
        assert await is_serving(third)
        assert (await connection.receive_response(pb.AllocateResponse)).response_id == SLOW
        assert (await blocked_call).response_id == 8
