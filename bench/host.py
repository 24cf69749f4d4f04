"""Whether the host of a virtual machine kept its processors from it during a measurement."""

from pathlib import Path

STAT = Path("/proc/stat")
MOST_STOLEN = 0.06
TRIES = 3


def ticks():
    """Those spent working, and those stolen."""
    if not STAT.exists():
        return 0, 0
    user, nice, system, *_, stolen = map(int, STAT.read_text().split()[1:9])
    return user + nice + system, stolen


def undisturbed(measure):
    """The result of the first try that the host left alone, or else of the least disturbed."""
    tries = []
    for _ in range(TRIES):
        before, result, after = ticks(), measure(), ticks()
        working, stolen = (now - then for now, then in zip(after, before, strict=True))
        if stolen <= max(1, MOST_STOLEN * working):
            return result
        tries.append((stolen / max(1, working), result))
    return min(tries, key=lambda each: each[0])[1]
