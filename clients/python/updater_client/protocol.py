"""What both ends of the protocol must agree on."""

VERSION = 1
DEFAULT_SERVE = "tcp://127.0.0.1:7401"
MESSAGE_BYTES = 16 * 2**20
MESSAGE_EVENTS = 1_000_000
SNAPSHOT_COLUMNS = ("n", "total", "mean", "sd", "median", "lower", "upper")
