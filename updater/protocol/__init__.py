"""Requests and the acknowledged conversation, with no socket."""
