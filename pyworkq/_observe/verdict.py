"""What a diagnosis concludes."""

from typing import Literal, NamedTuple

Cause = Literal["healthy", "blocked", "cpu", "gil", "gc", "deadlock"]


class Verdict(NamedTuple):
    cause: Cause
    finding: str
    more_workers_help: bool | None  # None if the evidence does not decide.
    advice: str
