"""One row of the table that `make bench` prints."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """A cost, where less is better, with the plain implementation's if there is one."""

    description: str
    unit: str
    ours: float
    plain: float | None = None


def print_table(rows: Iterable[Row]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print("| What | tofgesture | Plain | Plain / ours |\n|---|---|---|---|")
    for description, unit, ours, plain in rows:
        comparison = "- | -" if plain is None else f"{plain:.3g} {unit} | {plain / ours:.1f}"
        print(f"| {description} | {ours:.3g} {unit} | {comparison} |", flush=True)
