"""The results that a benchmark reports."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: Sequence[float]
    peer: str = ""
    peer_samples: Sequence[float] = ()
    times_better: float | None = None
    """The minimum for `ratio`."""
    at_most: float | None = None
    """The maximum for `median`."""
    higher_is_better: bool = False

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def ratio(self) -> float | None:
        """The speedup over the peer, by medians. Above 1, kyarn is better."""
        if not self.peer_samples:
            return None
        peer = statistics.median(self.peer_samples)
        numerator, denominator = (self.median, peer) if self.higher_is_better else (peer, self.median)
        return numerator / denominator if denominator else None

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.median <= self.at_most) and (
            self.times_better is None or (self.ratio or 0) >= self.times_better
        )

    def describe(self) -> str:
        parts = [f"{self.name}: {self._format_samples(self.samples)}"]
        if self.peer_samples:
            parts.append(f"{self.peer}: {self._format_samples(self.peer_samples)}")
        if self.ratio:
            parts.append(f"ratio {self.ratio:.2f}x")
        targets = [f"at least {self.times_better:g}x"] if self.times_better is not None else []
        targets += [f"at most {self.at_most:g} {self.unit}"] if self.at_most is not None else []
        if targets:
            parts.append(f"target {', '.join(targets)}: {'met' if self.met else 'MISSED'}")
        return " | ".join(parts)

    def _format_samples(self, samples: Sequence[float]) -> str:
        median = f"{statistics.median(samples):.4g} {self.unit}"
        if len(samples) == 1:
            return f"{median} (1 run)"
        return f"{median} ({min(samples):.4g} to {max(samples):.4g}, {len(samples)} runs)"


def measure_alternately(rounds: int, *measurements: Callable[[], float]) -> list[list[float]]:
    """Returns the samples of each measurement. They alternate, so that a period of CPU load affects all equally."""
    return [
        list(samples) for samples in zip(*([measure() for measure in measurements] for _ in range(rounds)), strict=True)
    ]
