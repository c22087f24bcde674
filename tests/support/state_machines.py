"""Checks recorded state histories against the lifecycle tables."""

import functools

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine


@functools.cache
def get_allowed_steps[S: NamedConstant, E: NamedConstant](machine: StateMachine[S, E]) -> frozenset[tuple[S, S]]:
    """Return each (source, target) pair that one arc joins in a single step."""
    return frozenset((state, path[0]) for state, _, path in machine.iter_arcs())
