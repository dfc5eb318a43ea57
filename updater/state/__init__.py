"""The streams and what follows them, and the records that change them. No socket, disk or clock."""
