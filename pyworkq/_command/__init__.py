"""The `pyworkq` command."""
