"""Answering `pyworkq top` and `pyworkq diagnose`, from inside the process that they ask."""
