"""Run the named benchmarks, or all of them, and print a Markdown table for each."""

import compileall
import importlib
import pkgutil
import subprocess
import sys
import time

import benchmarks


def run(name: str) -> None:
    module = importlib.import_module(f"benchmarks.{name}")
    if hasattr(module, "run"):
        start = time.monotonic()
        print(f"\n## {name}\n\n| Work | updater | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
        for row in module.run():
            print(row, flush=True)
        print(f"\nIt took {time.monotonic() - start:.0f} s.")


for package in ("updater", "clients/python"):  # commands are timed from bytecode, as when they are installed
    compileall.compile_dir(package, quiet=1)

names = sys.argv[1:] or [it.name for it in pkgutil.iter_modules(benchmarks.__path__) if it.name != "__main__"]
if len(names) == 1:
    run(*names)
# With a process each, none is slowed by what another has left in memory, or lost to another's failure.
elif failed := [name for name in names if subprocess.call([sys.executable, "-m", "benchmarks", name])]:
    sys.exit(f"failed: {', '.join(failed)}")
