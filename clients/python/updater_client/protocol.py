"""What both ends of the protocol must agree on."""

VERSION = 1
DEFAULT_SERVE = "tcp://127.0.0.1:7401"
MESSAGE_BYTES = 16 * 2**20
MESSAGE_EVENTS = 1_000_000
SNAPSHOT_COLUMNS = ("n", "total", "mean", "sd", "median", "lower", "upper")
ACTIONS = ("ship", "check", "fix", "stop", "wait")  # that a test's result may call for, in the order that lists have


def percentile_name(quantile: float) -> str:
    """What a quantile is called as a column, or to sort by.

    >>> percentile_name(0.5), percentile_name(0.999)
    ('p50', 'p99.9')
    """
    return f"p{100 * quantile:.12g}"
