"""YARN's ids. Their widths are zero-padded minimums, so sort the tuples and not their text."""

import re
from typing import NamedTuple, Self

# Hadoop holds these in a Java long, an int, and the two parts of one long.
_TIMESTAMP_BITS = 63
_COUNTER_BITS = 31
_EPOCH_BITS = 23
_CONTAINER_BITS = 40

_NUMBER = "([0-9]{1,19})"


class ApplicationId(NamedTuple):
    """`timestamp` is the cluster timestamp, in milliseconds, of the operator that issued the id."""

    timestamp: int
    sequence: int

    def __str__(self) -> str:
        return f"application_{self.timestamp}_{self.sequence:04}"

    @classmethod
    def parse(cls, text: str) -> Self:
        timestamp, sequence = _parse_numbers(
            text,
            pattern=f"application_{_NUMBER}_{_NUMBER}",
            bits=(_TIMESTAMP_BITS, _COUNTER_BITS),
            expected="an application id such as application_1700000000000_0001",
        )
        return cls(timestamp, sequence)


class AttemptId(NamedTuple):
    application: ApplicationId
    number: int

    def __str__(self) -> str:
        timestamp, sequence = self.application
        return f"appattempt_{timestamp}_{sequence:04}_{self.number:06}"

    @classmethod
    def parse(cls, text: str) -> Self:
        timestamp, sequence, number = _parse_numbers(
            text,
            pattern=f"appattempt_{_NUMBER}_{_NUMBER}_{_NUMBER}",
            bits=(_TIMESTAMP_BITS, _COUNTER_BITS, _COUNTER_BITS),
            expected="an attempt id such as appattempt_1700000000000_0001_000001",
        )
        return cls(ApplicationId(timestamp, sequence), number)


class ContainerId(NamedTuple):
    """`epoch` increases at each restart of the operator, so `number` can restart without a collision."""

    attempt: AttemptId
    epoch: int
    number: int

    def __str__(self) -> str:
        (timestamp, sequence), attempt = self.attempt
        epoch = f"e{self.epoch:02}_" if self.epoch else ""
        return f"container_{epoch}{timestamp}_{sequence:04}_{attempt:02}_{self.number:06}"

    @classmethod
    def parse(cls, text: str) -> Self:
        epoch, timestamp, sequence, attempt, number = _parse_numbers(
            text,
            pattern=f"container_(?:e{_NUMBER}_)?{_NUMBER}_{_NUMBER}_{_NUMBER}_{_NUMBER}",
            bits=(_EPOCH_BITS, _TIMESTAMP_BITS, _COUNTER_BITS, _COUNTER_BITS, _CONTAINER_BITS),
            expected="a container id such as container_e01_1700000000000_0001_01_000001",
        )
        return cls(AttemptId(ApplicationId(timestamp, sequence), attempt), epoch, number)


def _parse_numbers(text: str, *, pattern: str, bits: tuple[int, ...], expected: str) -> list[int]:
    match = re.fullmatch(pattern, text)
    if not match:
        raise ValueError(f"{text[:100]!r} is not {expected}")
    numbers = [int(digits) for digits in match.groups("0")]
    for number, width in zip(numbers, bits, strict=True):
        if number.bit_length() > width:
            raise ValueError(f"{text!r} is not {expected}: {number} is over the limit of {2**width - 1}")
    return numbers
