"""Run the named benchmarks, or all of them, and print a Markdown table for each."""

import compileall
import importlib
import pkgutil
import sys

import benchmarks

for package in ("updater", "clients/python"):  # commands are timed from bytecode, as when they are installed
    compileall.compile_dir(package, quiet=1)

for name in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]:
    module = None if name == "__main__" else importlib.import_module(f"benchmarks.{name}")
    if hasattr(module, "run"):
        print(f"\n## {name}\n\n| Work | updater | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
        for row in module.run():
            print(row, flush=True)
