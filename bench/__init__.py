"""Benchmarks. Each module in bench/rows/ is one row of the results: its `run(namespace)` yields Figures."""
