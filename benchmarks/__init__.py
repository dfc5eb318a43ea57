"""Speed beside the peers. `python -m benchmarks [NAME...]` runs the modules that have a `run()`."""
