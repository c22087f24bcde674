"""When an object must next be reconciled. Each phase of a reconcile returns a deadline, and the earliest is used."""

import math

type Deadline = float
"""Epoch seconds."""

IMMEDIATELY: Deadline = 0.0
NEVER: Deadline = math.inf
