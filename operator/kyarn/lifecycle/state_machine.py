"""A state machine defined by a table. It has no current state: callers store that, and look up the next one.

Each state has a row. In a row, an event has one arc, or a list of arcs among which the caller chooses, or is listed as
`unchanged`: accepted with no transition. Any other event is invalid in that state.
"""

from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple


class NamedConstant(StrEnum):
    """A state or an event. `auto()` gives it its own name as its value, which is how YARN prints it."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name


class InvalidTransition(Exception):
    """The event is invalid in the state, or the choice among its arcs is missing or wrong."""


class Via[S: NamedConstant](NamedTuple):
    """An arc through a state that only waits for the state store (`saving`), to the state after it (`target`)."""

    saving: S
    target: S


class TransitionRow[S: NamedConstant, E: NamedConstant](NamedTuple):
    arcs: Mapping[E, S | Via[S] | list[S | Via[S]]]
    unchanged: Collection[E] = ()


class StateMachine[S: NamedConstant, E: NamedConstant]:
    def __init__(self, name: str, table: Mapping[S, TransitionRow[S, E]]) -> None:
        """The first row is that of the initial state."""
        self.name = name
        self.initial = next(iter(table))
        if missing := [state for state in type(self.initial) if state not in table]:
            raise ValueError(f"{name} has no row for {', '.join(missing)}")
        self.final = frozenset(state for state, row in table.items() if not row.arcs)

        # For each valid (state, event), the states that each of its arcs enters. Empty if the event is `unchanged`.
        self._paths: dict[tuple[S, E], list[tuple[S, ...]]] = {}
        for state, row in table.items():
            for event, arcs in row.arcs.items():
                if event in row.unchanged:
                    raise ValueError(f"{name} decides {event} twice in {state}")
                self._paths[state, event] = [
                    tuple(arc) if isinstance(arc, Via) else (arc,)
                    for arc in (arcs if isinstance(arcs, list) else [arcs])
                ]
            self._paths.update({(state, event): [] for event in row.unchanged})

    def get_next_state(self, state: S, event: E, choice: S | None = None) -> S:
        """Return the state after one step. Among several arcs, `choice` names either that state or the arc's last."""
        steps = [path[0] for path in self._get_paths(state, event)]
        if not steps:
            return state
        if len(set(steps)) == 1:
            return steps[0]
        if choice is not None and choice in steps:
            return choice
        return self.fire(state, event, choice)[0]

    def fire(self, state: S, event: E, choice: S | None = None) -> tuple[S, ...]:
        """Return the states that the arc enters, including a saving state. `choice` names the last of them."""
        paths = self._get_paths(state, event)
        if len(paths) <= 1:
            return paths[0] if paths else ()
        for path in paths:
            if path[-1] == choice:
                return path
        choices = " or ".join(path[-1] for path in paths)
        raise InvalidTransition(f"{self.name}: {event} in {state} needs a choice of {choices}, not {choice}")

    def accepts_event(self, state: S, event: E) -> bool:
        """Whether the event is valid in this state, with or without an arc."""
        return (state, event) in self._paths

    def has_arc(self, state: S, event: E) -> bool:
        """Whether the event has an arc from this state."""
        return bool(self._paths.get((state, event)))

    def iter_arcs(self) -> Iterator[tuple[S, E, tuple[S, ...]]]:
        """Yield (state, event, states entered) for every arc, in the table's order."""
        for (state, event), paths in self._paths.items():
            for path in paths:
                yield state, event, path

    def _get_paths(self, state: S, event: E) -> list[tuple[S, ...]]:
        if not self.accepts_event(state, event):
            raise InvalidTransition(f"{self.name}: {event} is invalid in {state}")
        return self._paths[state, event]
