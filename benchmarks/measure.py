"""Interleaved rounds, and the rows that report them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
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
    """Each round measures every contender in turn. Ratios are to the first, within a round."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(scale.rounds)]
    baseline = next(iter(contenders))
    rows = []
    for place, name in enumerate(contenders):
        figure = median(figures[place] for figures in rounds)
        ratios = [figures[place] / figures[0] for figures in rounds] if place else []
        rows.append(Row(name, f"{figure:,.{0 if figure >= 100 else 2}f} {unit}", ratios, baseline))
    return rows


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"the benchmark is void: {complaint}")
