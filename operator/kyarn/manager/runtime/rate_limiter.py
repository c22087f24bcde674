"""Limits each API caller's request rate and its share of the operator's single thread."""

import asyncio
import collections
import random
import time
import types
from collections.abc import Awaitable, Callable, Generator, Hashable
from dataclasses import dataclass, field
from typing import Any

from kyarn.manager.errors import RetriableException

CALLS_PER_SECOND = 500
BURST_SECONDS = 4
BYTES_PER_CALL = 8 << 10
"""A request counts as one more call for each BYTES_PER_CALL of its body."""
THREAD_SHARE = 0.25
"""One caller's share of the thread's CPU time. A small request can be costly if the caller has many asks or pods."""
MAX_CONCURRENT_CALLS = 128
REJECTION_DELAY_SECONDS = 1


@dataclass
class _CallerState:
    open_calls: int = 0
    admission_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class RateLimiter:
    """Delays a caller that exceeds its rate. A rejection would cost nearly as much, and be retried immediately."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, cpu_clock: Callable[[], float] = time.thread_time
    ) -> None:
        self._clock, self._cpu_clock = clock, cpu_clock
        self._virtual_times: collections.OrderedDict[Hashable, float] = collections.OrderedDict()
        self._callers: dict[Hashable, _CallerState] = collections.defaultdict(_CallerState)

    def _add_cost(self, caller: Hashable, seconds: float) -> float:
        """Advance the caller's virtual time by `seconds`. Return how far ahead of the clock it was before."""
        now, virtual_times = self._clock(), self._virtual_times
        start = max(virtual_times.pop(caller, now), now)
        while virtual_times and next(iter(virtual_times.values())) < now:
            virtual_times.popitem(last=False)
        virtual_times[caller] = start + seconds
        return start - now

    def charge_call(self, caller: Hashable, size: int) -> float:
        """Charge for a call of `size` bytes, and return the seconds for which it must be delayed."""
        return max(0, self._add_cost(caller, (1 + size / BYTES_PER_CALL) / CALLS_PER_SECOND) - BURST_SECONDS)

    def adjust_charge(self, caller: Hashable, extra_bytes: int) -> None:
        """Correct the charge for a call whose body was larger or smaller than estimated."""
        self._add_cost(caller, extra_bytes / BYTES_PER_CALL / CALLS_PER_SECOND)

    @types.coroutine
    def _await_and_charge[T](self, caller: Hashable, work: Awaitable[T]) -> Generator[Any, Any, T]:
        """Await `work`, and charge for the CPU time of its own steps beyond the fixed charge for a call."""
        steps, cpu_seconds = work.__await__(), 0.0
        resume: Callable[[Any], Any] = steps.send
        value: Any = None
        try:
            while True:
                cpu_seconds -= self._cpu_clock()
                try:
                    awaited = resume(value)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                finally:
                    cpu_seconds += self._cpu_clock()
                try:
                    resume, value = steps.send, (yield awaited)
                except BaseException as error:
                    resume, value = steps.throw, error
        finally:
            self._add_cost(caller, max(0, cpu_seconds / THREAD_SHARE - 1 / CALLS_PER_SECOND))

    async def run_call[T](self, caller: Hashable, size: int, work: Callable[[], Awaitable[T]]) -> T:
        state = self._callers[caller]
        if state.open_calls >= MAX_CONCURRENT_CALLS:
            await asyncio.sleep(REJECTION_DELAY_SECONDS * random.uniform(0.5, 1.5))  # jitter spreads out the retries
            raise RetriableException(f"at most {MAX_CONCURRENT_CALLS} calls may be open at once")
        state.open_calls += 1
        try:
            # Admit a caller's calls one at a time, so that each delay includes the measured cost of the earlier calls,
            # and other callers can run in between.
            async with state.admission_lock:
                if (delay_seconds := self.charge_call(caller, size)) or state.open_calls > 1:
                    await asyncio.sleep(delay_seconds)
            return await self._await_and_charge(caller, work())
        finally:
            state.open_calls -= 1
            if not state.open_calls:
                del self._callers[caller]
