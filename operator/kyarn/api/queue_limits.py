"""Applies a queue's limits to an application's priority and lifetime. It imports no pydantic."""

from typing import Literal, NamedTuple

type LifetimeSource = Literal["lifetimeSeconds", "defaultLifetimeSeconds", "maxLifetimeSeconds"]


class EffectiveLifetime(NamedTuple):
    seconds: int
    source: LifetimeSource
    """The field that decided: the application's `lifetimeSeconds`, or one of the queue's two."""


def get_effective_priority(priority: int, max_priority: int | None) -> int:
    """Return the application's `spec.priority`, capped at its queue's `maxPriority`."""
    return priority if max_priority is None else min(priority, max_priority)


def get_effective_lifetime(
    lifetime_seconds: int | None, default_seconds: int | None, max_seconds: int | None
) -> EffectiveLifetime | None:
    """Return the application's lifetime or else its queue's default, capped at the queue's maximum.

    Return None if the lifetime is unlimited.
    """
    requested_seconds = lifetime_seconds or default_seconds
    candidates = []
    if requested_seconds:
        source: LifetimeSource = "lifetimeSeconds" if lifetime_seconds else "defaultLifetimeSeconds"
        candidates.append(EffectiveLifetime(requested_seconds, source))
    if max_seconds:
        candidates.append(EffectiveLifetime(max_seconds, "maxLifetimeSeconds"))
    # On a tie, name the queue's maximum rather than the application's value: raising that value would not help.
    return min(candidates, key=lambda lifetime: (lifetime.seconds, lifetime.source == "lifetimeSeconds"), default=None)
