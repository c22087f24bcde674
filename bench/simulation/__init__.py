"""A simulation: a real API server, etcd, scheduler and operator, with simulated nodes, sidecars and masters.

KYARN_SIMULATION_SIZE=0.1 makes a run a tenth of its size, for development.
"""

import os

SIZE = float(os.environ.get("KYARN_SIMULATION_SIZE", "1"))
