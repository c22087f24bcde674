"""Gives kopf the operator's connection to the API server."""

import asyncio
from typing import Any

import kopf

from kyarn.kube import sessions
from kyarn.kube.async_client import AsyncKubeClient

RELOGIN_DELAY_SECONDS = 1


def register_login(handlers: kopf.OperatorRegistry, kube: AsyncKubeClient) -> None:
    has_logged_in = False

    @kopf.on.login(registry=handlers)
    async def create_connection(**_: Any) -> kopf.AiohttpSession:
        """kopf's default session has strict certificate checks and no impersonation. kopf closes the returned one."""
        nonlocal has_logged_in
        if has_logged_in:  # kopf logs in again after every 401, with no backoff
            await asyncio.sleep(RELOGIN_DELAY_SECONDS)
        has_logged_in = True
        identity = await sessions.get_identity(kube.authenticator)
        session = sessions.create_session(kube.authenticator, identity, connection_limit=0)
        return kopf.AiohttpSession(server=kube.configuration.server, aiohttp_session=session)
