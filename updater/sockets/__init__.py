"""ZeroMQ sockets that admit only who may come in."""
