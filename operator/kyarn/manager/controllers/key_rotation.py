"""Stores the signing keys in Secrets, and rotates them without interrupting running applications.

A new generation is published, and then activated. The old one is removed once no pod or token depends on it.
"""

import asyncio
import base64
import dataclasses
import itertools
import logging
from collections.abc import Callable

from pydantic import TypeAdapter

from kyarn.api.settings import Settings
from kyarn.kube.async_client import SECRETS, ApiError, AsyncKubeClient, build_add_operation, build_test_operation
from kyarn.manager.controllers import access_tokens
from kyarn.manager.security.signing_keys import KeyGeneration, SigningKeys
from kyarn.manager.state.context import RMContext

log = logging.getLogger(__name__)

OPERATOR_SECRET = "kyarn-keys"
SERVICES = ("store", "cache", "trees")
PROPAGATION_SECONDS = 180
"""The kubelet refreshes a mounted Secret every minute or two."""
CHECK_SECONDS = 30
_GENERATIONS = TypeAdapter(tuple[KeyGeneration, ...])


def _encode_values(data: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(value).decode() for name, value in data.items()}


async def _read_secret(kube: AsyncKubeClient, settings: Settings, name: str) -> dict[str, bytes] | None:
    secret = await kube.find(SECRETS, settings.namespace, name)
    return secret and {key: base64.b64decode(value) for key, value in secret["data"].items()}


async def _write_secret(
    kube: AsyncKubeClient, settings: Settings, name: str, old_data: dict[str, bytes] | None, new_data: dict[str, bytes]
) -> None:
    if old_data is None:
        await kube.create(SECRETS, settings.namespace, {"metadata": {"name": name}, "data": _encode_values(new_data)})
    else:
        operations = [
            build_test_operation("/data", _encode_values(old_data)),
            build_add_operation("/data", _encode_values(new_data)),
        ]
        await kube.patch(SECRETS, settings.namespace, name, operations=operations)


def _serialize_keys(keys: SigningKeys) -> dict[str, bytes]:
    return {
        "generations": _GENERATIONS.dump_json(keys.generations),
        "epoch": f"{keys.cluster_timestamp} {keys.epoch}".encode(),
    }


async def _publish_service_keys(kube: AsyncKubeClient, settings: Settings, keys: SigningKeys) -> None:
    for service in SERVICES:
        name, accepted = f"kyarn-{service}-keys", keys.get_accepted_keys(service)
        old_data = await _read_secret(kube, settings, name)
        if old_data is None or old_data["token.key"] != accepted:
            certificate, key = keys.issue_server_certificate(settings.get_service_host(f"kyarn-{service}"))
            await _write_secret(
                kube, settings, name, old_data, {"tls.crt": certificate, "tls.key": key, "token.key": accepted}
            )


async def read_keys(kube: AsyncKubeClient, settings: Settings, now: float) -> SigningKeys:
    """Writes nothing, so these keys have no epoch and must not issue ids."""
    stored = await _read_secret(kube, settings, OPERATOR_SECRET)
    return SigningKeys(_parse_generations(stored, settings, now), 0, 0)


def _parse_generations(stored: dict[str, bytes] | None, settings: Settings, now: float) -> tuple[KeyGeneration, ...]:
    if stored:
        return _GENERATIONS.validate_json(stored["generations"])
    return (KeyGeneration.create(None, now, settings.key_rotation_request),)


async def begin_epoch(kube: AsyncKubeClient, settings: Settings, now: float) -> SigningKeys:
    """Creates any missing keys, and stores a greater cluster timestamp and epoch than any earlier operator used."""
    old_data = await _read_secret(kube, settings, OPERATOR_SECRET)
    generations = _parse_generations(old_data, settings, now)
    timestamp, epoch = map(int, old_data["epoch"].split()) if old_data else (0, 0)
    keys = SigningKeys(generations, max(timestamp + 1, int(now * 1000)), epoch + 1)
    await _write_secret(kube, settings, OPERATOR_SECRET, old_data, _serialize_keys(keys))
    await _publish_service_keys(kube, settings, keys)
    return keys


def advance_rotation(
    generations: tuple[KeyGeneration, ...],
    settings: Settings,
    *,
    now: float,
    published_at: float,
    oldest_work_time: float,
) -> tuple[KeyGeneration, ...]:
    """Returns the generations after the next step of a rotation, or unchanged if none is due."""
    newest = generations[-1]
    if newest.activated is None:
        if now - published_at < PROPAGATION_SECONDS:
            return generations
        return (*generations[:-1], newest.model_copy(update={"activated": now}))
    if newest.request != settings.key_rotation_request or now - newest.created > settings.key_rotation_days * 86400:
        return (*generations, KeyGeneration.create(newest, now, settings.key_rotation_request))
    # One hour covers both the validity of users' tokens and clock skew in creation timestamps.
    needed_since = min(now, oldest_work_time) - access_tokens.VALID_SECONDS
    unused_count = sum(
        successor.activated is not None and successor.activated < needed_since
        for _, successor in itertools.pairwise(generations)
    )
    return generations[unused_count:]


def _get_oldest_work_time(context: RMContext) -> float:
    """Pools are excluded: their slots are replaced whenever the CAs change."""
    active_apps = (
        app
        for app in context.apps.values()
        if not app.ended or any(not slot.logs.final_status for slot in app.slots.values())
    )
    return min((app.created_at for app in active_apps), default=context.now())


async def rotate_keys(context: RMContext, kube: AsyncKubeClient, on_change: Callable[[], None]) -> None:
    settings = context.settings
    published: float | None = context.now()
    while True:
        try:
            if published is None:
                await _publish_service_keys(kube, settings, context.keys)
                published = context.now()
            # Read from the Secret, since a write that timed out may have succeeded.
            stored = await _read_secret(kube, settings, OPERATOR_SECRET)
            current = _GENERATIONS.validate_json(stored["generations"]) if stored else context.keys.generations
            if current == context.keys.generations:
                now = context.now()
                current = advance_rotation(
                    current, settings, now=now, published_at=published, oldest_work_time=_get_oldest_work_time(context)
                )
            if current != context.keys.generations or stored is None:
                keys = dataclasses.replace(context.keys, generations=current)
                await _write_secret(kube, settings, OPERATOR_SECRET, stored, _serialize_keys(keys))
                context.keys, published = keys, None
                on_change()
                newest_state = "signs" if current[-1].activated else "is not active yet"
                log.info("keys: %d generations; the newest %s", len(current), newest_state)
                continue
        except ApiError as error:
            log.warning("keys were not rotated: %s", error)
        await asyncio.sleep(CHECK_SECONDS)
