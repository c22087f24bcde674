"""Counts primes on the cluster, from your own machine: `python examples/executor.py [IMAGE]`.

The image needs the same minor version of Python as this program, and nothing else. The default is python:X.Y-slim.
"""

import math
import sys

from kyarn import Executor

LIMIT = 1_000_000
STEP = 100_000


def count_primes(first: int) -> int:
    numbers = range(max(first, 2), first + STEP)
    return sum(all(number % divisor for divisor in range(2, math.isqrt(number) + 1)) for number in numbers)


if __name__ == "__main__":
    with Executor(max_workers=3, image=sys.argv[1] if sys.argv[1:] else None) as pool:
        print(sum(pool.map(count_primes, range(0, LIMIT, STEP))), "primes below", LIMIT)
