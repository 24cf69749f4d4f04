"""Watching pools: diagnosis, refusal reports, the table of pools, and metrics."""
