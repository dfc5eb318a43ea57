"""Statistics by time, on disk. They add, so any range is exact at whatever resolution it is kept in.

It works like a log-structured merge tree (O'Neil, Cheng, Gawlick and O'Neil, 1996). Each delta's `Cells` join the
recent part of a `History`, which is in memory and as safe as the rest of the state. The `Archive` moves them to
`Segment`s on disk, merges those, and makes them coarser with age. It commits only the list of segments, so a crash
leaves the cells in one place or the other.
"""
