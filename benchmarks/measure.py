"""Interleaved rounds, and the rows that report them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import truediv
from statistics import median
from typing import NamedTuple


@dataclass(frozen=True)
class Scale:
    rounds: int
    fraction: float

    def of(self, full_size: int, least: int = 64) -> int:
        return max(least, round(full_size * self.fraction))


class Row(NamedTuple):
    name: str
    figure: str
    ratios: Sequence[float] = ()
    against: str = ""

    def __str__(self) -> str:
        line = f"{self.name:<46}{self.figure:>18}"
        if self.ratios:
            spread = f"{min(self.ratios):.2f} to {max(self.ratios):.2f}"
            line += f"  {median(self.ratios):.2f} ({spread}) of {self.against}"
        return line


def compare(scale: Scale, unit: str, contenders: Mapping[str, Callable[[], float]]) -> list[Row]:
    return rows(unit, interleave(scale, contenders))


def interleave(
    scale: Scale, contenders: Mapping[str, Callable[[], float]]
) -> dict[str, list[float]]:
    """Each round measures every contender in turn."""
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(scale.rounds):
        for name, measure in contenders.items():
            figures[name].append(measure())
    return figures


def rows(unit: str, figures: Mapping[str, Sequence[float]]) -> list[Row]:
    """Ratios are to the first contender, within a round."""
    baseline = next(iter(figures))
    return [
        Row(
            name,
            f"{median(own):,.{0 if median(own) >= 100 else 2}f} {unit}",
            [] if name == baseline else list(map(truediv, own, figures[baseline])),
            baseline,
        )
        for name, own in figures.items()
    ]


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"the benchmark is void: {complaint}")
