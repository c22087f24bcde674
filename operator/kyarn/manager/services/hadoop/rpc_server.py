"""Serves ApplicationMasterProtocol, and the ContainerManagementProtocol calls that sidecars proxy, on one port.

The caller's token selects the protocol and the attempt.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator

from google.protobuf.message import DecodeError, Message
from pydantic import ValidationError

from kyarn.hadoop import converters, ipc, tokens
from kyarn.hadoop import messages as pb
from kyarn.hadoop.errors import RemoteError
from kyarn.hadoop.protocols import MASTER_PROTOCOL, NODE_PROTOCOL
from kyarn.manager import errors
from kyarn.manager.services.application_master_service import ApplicationMasterService
from kyarn.manager.services.hadoop.application_master_protocol import MasterProtocol
from kyarn.manager.services.hadoop.container_management_protocol import NodeProtocol
from kyarn.manager.state.context import RMContext
from kyarn.server.listener import Listener


@contextlib.contextmanager
def _translate_errors(handler_name: str) -> Iterator[None]:
    try:
        yield
    except errors.ApplicationAttemptNotFoundException as error:
        # YARN throws this exception only from allocate.
        name = type(error).__name__ if handler_name == "allocate" else "InvalidApplicationMasterRequestException"
        raise RemoteError(name, str(error)) from None
    except errors.YarnException as error:
        raise RemoteError(type(error).__name__, str(error)) from None
    except ValidationError as error:
        raise RemoteError("InvalidApplicationMasterRequestException", errors.format_validation_error(error)) from None


def find_caller(context: RMContext, identifier: bytes, proxy_pod_uid: str | None) -> ipc.RpcCaller | None:
    try:
        # This also parses an AMRMToken's identifier, which has the same first field and no nodeId.
        token_identifier = pb.NMTokenIdentifier.FromString(identifier)
    except DecodeError:
        return None
    attempt_id = converters.decode_attempt_id(token_identifier.appAttemptId)
    app = context.apps_by_id.get(str(attempt_id.application))
    if app is None or app.spec.hadoop is None:
        return None
    app_uid, slot_uid, is_node_token = app.uid, proxy_pod_uid or "", token_identifier.HasField("nodeId")

    async def handle_call(handler_name: str, request: Message) -> Message:
        async def run_handler() -> Message:
            service = ApplicationMasterService(context, app_uid, attempt_id.number)
            adapter = NodeProtocol(service, slot_uid) if is_node_token else MasterProtocol(service)
            handler: Callable[[Message], Awaitable[Message]] = getattr(adapter, handler_name)
            return await handler(request)

        with _translate_errors(handler_name):
            # Each protocol has its own rate limit key. Otherwise startContainers calls that wait for the master to
            # register again would block the register call itself.
            response = await context.rate_limiter.run_call((app_uid, is_node_token), request.ByteSize(), run_handler)
        if not context.is_leader():
            # A closed connection makes both AMRMClient and NMClient reconnect and retry.
            raise ConnectionAbortedError
        return response

    kind, protocol = (tokens.NODE_KIND, NODE_PROTOCOL) if is_node_token else (tokens.MASTER_KIND, MASTER_PROTOCOL)
    passwords = tokens.compute_passwords(context.keys.get_accepted_keys("hadoop"), kind, app_uid + slot_uid, identifier)
    return ipc.RpcCaller(passwords, protocol, handle_call)


async def listen(context: RMContext) -> Listener:
    hint = "Only the master of an application that exists may call here; clients use `kyarn exec`."
    return await ipc.listen(functools.partial(find_caller, context), None, context.settings.hadoop_port, hint=hint)
