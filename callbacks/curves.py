"""Which curve a result belongs to: one for each training run and way of measuring it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

# Values that differ in any of these labels are different quantities.
QUANTITY = ("method", "agent_state", "env_state", "source")


class Curves:
    """Numbers the curves of the run `run_id`, after the earlier rows of this and other runs."""

    def __init__(self, rows: Iterable[Mapping[str, Any]], run_id: str) -> None:
        self.run_id = run_id
        rows = list(rows)
        self._own = [row for row in rows if row.get("run_id") == run_id]
        self._numbers = {_quantity(row): int(row["run"]) for row in self._own}
        self._unused = max((int(row["run"]) for row in rows), default=-1) + 1
        self._previous = _quantity((self._own or rows)[-1]) if rows else None
        self.latest = int(self._own[-1]["run"]) if self._own else self._unused

    def has_point(self, labels: Mapping[str, str], timesteps: int) -> bool:
        point = (_quantity(labels), timesteps)
        return any((_quantity(row), int(row["timesteps"])) == point for row in self._own)

    def join(self, labels: Mapping[str, str]) -> tuple[int, str]:
        """The number of a result's curve, and how its quantity differs from the one before."""
        quantity = _quantity(labels)
        if quantity not in self._numbers:
            self._numbers[quantity] = self._unused
            self._unused += 1
        previous, self._previous = self._previous or quantity, quantity
        changes = (
            f"{name} was {old or 'that of an earlier autonomy-gym'} and is now {new}"
            for name, old, new in zip(QUANTITY, previous, quantity, strict=True)
            if old != new
        )
        return self._numbers[quantity], ", ".join(changes)

    def rows(self, run: int, until: int) -> list[Mapping[str, Any]]:
        return [r for r in self._own if int(r["run"]) == run and int(r["timesteps"]) <= until]

    def last_points(self, until: int) -> dict[str, tuple[int, float]]:
        """The timestep and value of each tag's last earlier point, up to a timestep."""
        points = {}
        for row in sorted(self._own, key=lambda row: int(row["timesteps"])):
            for tag, value in row.items():
                if "/" in tag and int(row["timesteps"]) <= until:
                    with suppress(ValueError):
                        points[tag] = int(row["timesteps"]), float(value)
        return points


def _quantity(labels: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(labels.get(name, "").strip() for name in QUANTITY)
