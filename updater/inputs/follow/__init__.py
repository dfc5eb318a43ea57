"""The `follow` input: log files, a line an event, exactly once.

`listing` finds the files, `tail` reads one, `rotation` decides which tail belongs to which file, and `follower` hands
the lines and the positions to the daemon. `combined` and `pattern` turn lines into columns.
"""
