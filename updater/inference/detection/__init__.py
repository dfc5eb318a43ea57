"""Watching series of counts, one step at a time and many series at once."""
