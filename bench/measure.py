"""One measurement, in a process of its own that holds little else.

    python -m bench.measure TABLE ROW [SIDE]

Prints JSON: what that side cost or, without SIDE, a description of the row.

A row is a function that takes `compare` and calls it once, with:

- `sides`, which maps a name to a callable that does the work once, checks its results, and returns
  its cost in `unit`; lower is better. "pyworkq" is ours, and None is a peer that is not installed.
  A side that measures several things returns a dict of them, which gives a line for each.
- `targets`, which maps a peer to the ratio aimed at, or each of several things to such a mapping. A
  miss is reported and fails nothing.
- `cold`. Otherwise a side that is over within 0.2 s is run again, and the first run is left out.

A row that cannot run here returns without calling it.
"""

import importlib
import json
import os
import sys
import time

from .sides import FREE_THREADED

WARM_UP_SECONDS = 0.2


def rows_of(table):
    """By name, a function that takes `compare`."""
    module = importlib.import_module(f"bench.rows.{table}")
    return {
        function.__name__ + (f"-{number}" if case else ""): (
            lambda compare, function=function, case=case: function(compare, *case)
        )
        for function in vars(module).values()
        for number, case in enumerate(getattr(function, "__dict__", {}).get("cases", ()))
    }


def main(table, name, side=None):
    def compare(title, sides, *, targets=None, unit="ns a task", rounds=5, cold=False):
        if side is None:
            heading = sys.modules[f"bench.rows.{table}"].__doc__.splitlines()[0].rstrip(".")
            answer = {"table": heading, "title": title, "unit": unit, "targets": targets or {}}
            answer |= {"rounds": rounds, "sides": {n: bool(each) for n, each in sides.items()}}
        else:
            began = time.perf_counter()
            answer = sides[side]()
            if not cold and time.perf_counter() - began < WARM_UP_SECONDS:
                answer = sides[side]()
            assert not (FREE_THREADED and sys._is_gil_enabled()), "a peer has turned the GIL on"
        print(json.dumps(answer), flush=True)

    os.chdir(os.environ.get("BENCH_FOLDER", "."))
    rows_of(table)[name](compare)


if __name__ == "__main__":
    main(*sys.argv[1:])
