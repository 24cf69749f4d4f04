"""Where the workers' time went."""

from typing import NamedTuple

from pyworkq._observe.evidence import Evidence


class WorkerTime(NamedTuple):
    """The unit is a worker: 2.0 means two workers for all the watched time."""

    cpu: float
    cpu_wait: float
    gil_wait: float
    disk_wait: float

    @property
    def computing(self) -> float:
        return self.cpu + self.cpu_wait


def worker_time(evidence: Evidence) -> WorkerTime:
    workers = evidence.workers
    if not is_timed(evidence):
        # Without a clock for each thread, the pool is charged with the process's CPU time.
        cpu = min(evidence.process_cpu, evidence.busy)
        contended = evidence.gil_contended and cpu >= 0.05
        return WorkerTime(cpu, 0.0, evidence.busy - cpu if contended else 0.0, 0.0)
    return WorkerTime(
        cpu=sum(worker.cpu_share or 0.0 for worker in workers),
        cpu_wait=sum(worker.cpu_wait_share or 0.0 for worker in workers),
        gil_wait=sum(worker.gil_wait_share or 0.0 for worker in workers),
        disk_wait=sum(worker.disk_wait_share or 0.0 for worker in workers),
    )


def is_timed(evidence: Evidence) -> bool:
    return any(worker.cpu_share is not None for worker in evidence.workers)
