"""Import time follows from which modules are loaded, and that does not depend on the machine."""

import subprocess
import sys
from pathlib import Path

import pyworkq

CHEAP_STDLIB_MODULES = {"__future__", "_contextvars", "contextvars", "importlib"}

EAGER_MODULES = {"pyworkq", "pyworkq._engine"} | {
    f"pyworkq.{package}{module}"
    for package, modules in {
        "_util": ".checks .coroutines .lazy_imports .log",
        "_pool": ".errors .policies .pool .process_hooks .relay .sizing .threads .unfinished",
        "_compat": ".patches .private_attributes .wrapped_submit",
        "_options": ".view",
        "_executor": "",
        "_pool_executor": "",
    }.items()
    for module in ["", *modules.split()]
}

USE = "with {}.ThreadPoolExecutor(2) as pool: pool.submit(int).result(); list(pool.map(abs, [1]))"


def modules_after(source):
    """Without `site`, whose .pth files may load anything."""
    process = subprocess.run(
        [sys.executable, "-S", "-c", f"{source}\nimport sys; print(*sys.modules)"],
        cwd=Path(pyworkq._engine.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    return set(process.stdout.split())


def test_importing_and_using_a_pool_loads_only_the_core():
    stdlib = modules_after("import os, concurrent.futures.thread as f\n" + USE.format("f"))
    added = modules_after("import pyworkq\n" + USE.format("pyworkq")) - stdlib
    ours = {name for name in added if name.startswith("pyworkq")}
    others = {name.partition(".")[0] for name in added - ours if "cython" not in name}
    assert ours <= EAGER_MODULES
    assert others <= CHEAP_STDLIB_MODULES
