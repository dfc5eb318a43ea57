"""Ingest on many machines. Workers fold events and deliver deltas to one daemon; Ray places and restarts them.

Ray is imported only inside `runtime.guarded`, so everything else here works, and is tested, without it.
"""
