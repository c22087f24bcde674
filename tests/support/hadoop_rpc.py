"""A Hadoop IPC client that exposes each step, so that a test can send invalid input at any of them."""

import asyncio
import base64
import hashlib
import itertools
import re

from kyarn.hadoop import frames
from kyarn.hadoop import messages as pb
from kyarn.hadoop.protocols import METHODS

PREAMBLE = b"hrpc\x09\x00\xdf"


class RpcResponseError(Exception):
    def __init__(self, response_header):
        super().__init__(f"{response_header.exceptionClassName}: {response_header.errorMsg}")
        self.exception = response_header.exceptionClassName.rpartition(".")[2]
        self.fatal = response_header.status == pb.RpcResponseHeader.FATAL


def build_header(call_id):
    return pb.RpcRequestHeader(rpcKind="RPC_PROTOCOL_BUFFER", callId=call_id, clientId=b"c" * 16)


def compute_proof(user, password, nonce, method):
    """RFC 2831, section 2.1.2.1."""

    def compute_md5(data):
        return hashlib.md5(data, usedforsecurity=False)

    a1 = compute_md5(user + b":default:" + password).digest() + b":" + nonce + b":cnonce"
    nonce_fields = f":{nonce.decode()}:00000001:cnonce:auth:"
    return (
        compute_md5(
            (compute_md5(a1).hexdigest() + nonce_fields + compute_md5(method + b":/default").hexdigest()).encode()
        )
        .hexdigest()
        .encode()
    )


class HadoopRpcClient:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.call_ids = itertools.count()

    @classmethod
    async def open(cls, port):
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.writer.close()

    async def receive_response(self, message_class):
        frame = frames.FrameReader(await self.reader.readexactly(int.from_bytes(await self.reader.readexactly(4))))
        self.last_response_header = frame.read_message(pb.RpcResponseHeader)
        if self.last_response_header.status != pb.RpcResponseHeader.SUCCESS:
            raise RpcResponseError(self.last_response_header)
        return frame.read_message(message_class)

    async def request_challenge(self, preface=b""):
        self.writer.write(preface + PREAMBLE + frames.pack_frame(build_header(-33), pb.RpcSasl(state="NEGOTIATE")))
        return re.search(rb'nonce="(.*?)"', (await self.receive_response(pb.RpcSasl)).auths[0].challenge)[1]

    async def answer_challenge(self, token, nonce):
        user, password = base64.b64encode(token.identifier), base64.b64encode(token.password)
        response = (
            b'charset=utf-8,username="%s",realm="default",nonce="%s",nc=00000001,cnonce="cnonce",'
            b'digest-uri="/default",maxbuf=65536,response=%s,qop=auth'
        ) % (user, nonce, compute_proof(user, password, nonce, b"AUTHENTICATE"))
        self.writer.write(frames.pack_frame(build_header(-33), pb.RpcSasl(state="INITIATE", token=response)))
        assert (await self.receive_response(pb.RpcSasl)).token == b"rspauth=" + compute_proof(
            user, password, nonce, b""
        )
        self.writer.write(frames.pack_frame(build_header(-3)))

    async def log_in(self, token, preface=b""):
        await self.answer_challenge(token, await self.request_challenge(preface))

    def send_request(self, protocol, method, request):
        call = pb.RequestHeader(methodName=method, declaringClassProtocolName=protocol, clientProtocolVersion=1)
        self.writer.write(frames.pack_frame(build_header(next(self.call_ids)), call, request))

    async def call(self, protocol, method, **fields):
        rpc_method = METHODS[protocol][method]
        self.send_request(protocol, method, rpc_method.request_class(**fields))
        return await self.receive_response(rpc_method.response_class)
