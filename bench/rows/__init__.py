"""The tables of docs/benchmarks.md, a module for each. None imports pytest."""
