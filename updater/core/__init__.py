"""Streams, keys, deltas, monitors and queries. No socket, disk or clock: time is an argument."""
