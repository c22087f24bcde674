"""Runs the operator's long-lived tasks."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def run_until_first_returns(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Raises the exception of the first to finish. The others are not cancelled, since the process then exits."""
    done, _ = await asyncio.wait(map(asyncio.create_task, coroutines), return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
