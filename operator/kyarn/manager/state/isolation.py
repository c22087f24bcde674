"""Keeps one object's exception from ending a loop over all objects."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from kyarn.manager.state.resource import SlotOwner

log = logging.getLogger(__name__)


@contextlib.contextmanager
def isolate_failure(owner: SlotOwner[Any]) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("%s cannot be processed, and is skipped", owner)
