"""Writes a diagnosis for a log: the answer first, and a bounded length however large the pool."""

import os
import sys
from collections import Counter
from collections.abc import Iterator

from pyworkq._observe.evidence import Evidence, WorkerReport
from pyworkq._observe.judge import Verdict
from pyworkq._observe.stacks import Frame, is_library_frame
from pyworkq._observe.text import count, duration, how_to_see_stack, printable, size, table
from pyworkq._observe.waits import LOCK_LIKE

_MOST_GROUPS = 10
_MOST_WORKERS_IN_GROUP = 4
_MOST_FRAMES = 12
_MOST_WAITS = 4
_ANSWERS = {
    True: "More workers would help.",
    False: "More workers would not help.",
    None: "The evidence does not show whether to add workers.",
}


def describe(evidence: Evidence, verdict: Verdict) -> str:
    stuck = {each.worker for each in evidence.continuous_waits if each.wait.kind in LOCK_LIKE}
    return "\n".join(
        [
            f"Pool {evidence.stats.name!r}: {verdict.cause}: {verdict.finding}.",
            f"{_ANSWERS[verdict.more_workers_help]} {verdict.advice}",
            "",
            f"Watched for {duration(evidence.elapsed)}:",
            *(f"  {label:<10} {text}" for label, text in _measurements(evidence)),
            *_groups(evidence.workers, stuck.union(evidence.deadlocked_workers)),
        ]
    )


def _measurements(evidence: Evidence) -> Iterator[tuple[str, str]]:
    stats, collections = evidence.stats, evidence.collections
    bound = "no bound" if stats.queue_size is None else f"room for {size(stats.queue_size)}"
    most = size(stats.max_workers)
    yield "pool", f"{stats.active} of {most} workers busy, {stats.queued} queued ({bound})"
    if evidence.throttled:
        yield "held back", f"{count(evidence.throttled, 'worker')}, counted among the busy"
    if deferred := round(evidence.deferred):
        yield "not ready", f"{deferred} of the queued, waiting for a key, a delay or a retry"
    if evidence.rate is not None:
        yield "rate", f"at most {evidence.rate:g} starts a second"
    failed = f" ({evidence.failed} failed)" if evidence.failed else ""
    yield "tasks", f"{evidence.completed} completed{failed}, {evidence.rejected} refused"
    if evidence.busy and evidence.is_timed:
        yield "busy time", _busy_time(evidence)
    if waits := Counter(wait for wait in evidence.waits if wait.kind != "other"):
        commonest = waits.most_common(_MOST_WAITS)
        yield "waiting", ", ".join(f"{n} for {wait}" for wait, n in commonest)
    if disk_wait := evidence.spent.disk_wait:
        yield "disk", f"{disk_wait:.2f} workers waiting, on average"
    user = (
        "the process and its workers"
        if evidence.has_processes and evidence.is_timed
        else "the process"
    )
    yield (
        "CPU",
        f"{user} used {evidence.process_cpu:.2f} of {evidence.processors:g} processors",
    )
    if evidence.gil_delay is None:
        yield "GIL", "disabled"
    else:
        state = "contended" if evidence.gil_contended else "free"
        state += " in the parent process" if evidence.has_processes else ""
        yield "GIL", f"{state}, {duration(evidence.gil_delay)} to take it"
    if collections.number:
        yield (
            "collector",
            (
                f"{collections.seconds / evidence.elapsed:.0%} of the time, in "
                f"{count(collections.number, 'pause')} of up to {duration(collections.longest)}"
            ),
        )
    else:
        yield "collector", "no pause"


def _busy_time(evidence: Evidence) -> str:
    spent = evidence.spent
    awake = spent.computing + spent.gil_wait
    whole = max(evidence.busy, awake)
    gil = "" if evidence.has_processes else f"{spent.gil_wait / whole:.0%} waiting for the GIL, "
    return (
        f"{spent.cpu / whole:.0%} on a CPU, {spent.cpu_wait / whole:.0%} waiting for one, "
        f"{gil}{1 - awake / whole:.0%} blocked"
    )


def _groups(workers: tuple[WorkerReport, ...], stuck: set[WorkerReport]) -> Iterator[str]:
    by_stack: dict[object, list[WorkerReport]] = {}
    for worker in workers:
        # A worker with a stack but no task is in an initializer or a callback.
        if worker.task or worker.stack:
            by_stack.setdefault((worker.task, worker.stack), []).append(worker)
    # A worker on the disk goes first, since it may be the one that all the others wait for.
    groups = sorted(
        by_stack.values(),
        key=lambda group: (_on_disk(group), not stuck.isdisjoint(group), len(group)),
        reverse=True,
    )

    for group in groups[:_MOST_GROUPS]:
        yield ""
        yield _headline(group)
        if group[0].pid is not None and not group[0].stack:
            yield f"  {how_to_see_stack(group[0].pid)}"
        yield from (f"  {line}" for line in _stack_lines(group[0].stack))
        yield from (f"  {line}" for line in _worker_lines(group))
    if unshown := sum(map(len, groups[_MOST_GROUPS:])):
        yield f"\n{count(unshown, 'more worker')} in other places"
    if idle := len(workers) - sum(map(len, groups)):
        yield f"\n{count(idle, 'worker')} idle"


def _on_disk(group: list[WorkerReport]) -> bool:
    return sum(worker.disk_wait_share or 0.0 for worker in group) >= 0.25 * len(group)


def _headline(group: list[WorkerReport]) -> str:
    task, stack = group[0].task, group[0].stack
    place = f"`{task}`"
    if stack:
        frame = next((frame for frame in stack if not is_library_frame(frame)), stack[0])
        place = (
            f"`{frame.function.rpartition('.')[2]}` at {os.path.basename(frame.file)}:{frame.line}"
        )
    disk = ", waiting on disk" if _on_disk(group) else ""
    return printable(f"{count(len(group), 'worker')} in {place}{disk}")


def _stack_lines(stack: tuple[Frame, ...]) -> list[str]:
    lines = [printable(f"{frame.function}  {_short(frame.file)}:{frame.line}") for frame in stack]
    if len(lines) > _MOST_FRAMES:
        # Keep both ends: where it waits, and which task that is.
        lines[_MOST_FRAMES - 4 : -3] = [f"... {len(lines) - _MOST_FRAMES + 1} more calls"]
    return lines


def _short(file: str) -> str:
    """Return the file's path from the nearest entry of `sys.path`."""
    return min(
        (file.removeprefix(f"{root}{os.sep}") for root in sys.path if root), key=len, default=file
    )


def _worker_lines(group: list[WorkerReport]) -> list[str]:
    longest_first = sorted(group, key=lambda worker: worker.running_for, reverse=True)
    has_processes = any(worker.pid for worker in group)
    rows = [("thread", "task", "kernel", "pid" if has_processes else "OS id", "running", "CPU")]
    rows += [
        (
            printable(worker.name),
            printable(worker.task or "-"),
            worker.kernel_function or "-",
            str((worker.pid or "-") if has_processes else worker.native_id),
            duration(worker.running_for),
            "-" if worker.cpu_share is None else f"{worker.cpu_share:.0%}",
        )
        for worker in longest_first[:_MOST_WORKERS_IN_GROUP]
    ]
    lines = table(rows, text_columns=3)
    if unshown := len(group[_MOST_WORKERS_IN_GROUP:]):
        lines.append(f"... and {unshown} more")
    return lines
