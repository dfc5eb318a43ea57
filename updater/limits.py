"""Every limit, in one place. docs/production.md has the same table for users, and a test keeps the two equal."""

from updater_client.protocol import MESSAGE_BYTES, MESSAGE_EVENTS

__all__ = ["MESSAGE_BYTES", "MESSAGE_EVENTS"]

LARGEST_VALUE = 1e100  # squares of it, summed over any number of events, stay finite
LARGEST_COUNT = 2**53  # above it a float no longer holds every whole number
LABEL_CHARACTERS = 4096
LABELS = 16
KEYS = 2_000_000  # the default of max_keys
CATEGORIES = 10_000
ARMS = 50
SAMPLE_VALUES = 2_000_000
PREDICTED_VALUES = 100_000  # the longest pmf in a prediction
PRIOR_COMPONENTS = 1000
CELLS = 500_000_000  # keys times categories in one stream: 4 GB
USERS = 100_000_000  # remembered by one stream with `unit`
PRODUCERS = 100_000
PRODUCER_IDLE_S = 7 * 86_400
RECEIPTS = 100_000  # idempotency keys and loaded files, each
PUBLISHERS = 10_000  # numbering their messages
NAME_CHARACTERS = 200
AHEAD_S = 86_400  # how far ahead of the clock an event may be dated
RESCUED_BYTES = 2**20  # the largest damaged message that is taken apart to save its good events
CONNECTIONS = 2_000
OPEN_QUERIES = 256
CURSORS = 32
NOTICES = 10_000  # alerts and verdicts waiting for a webhook
LINE_BYTES = 16 * 2**20  # one line of a file
EXPERIMENT_ARMS = 100_000  # over all the values of `each`
PERIODS = 128  # kept for one experiment; older ones are merged
PRIOR_POINTS = 10_000  # hypotheses, or corners of a density
METRIC_SERIES = 10_000  # of keys, arms and firing alerts, in one scrape
HISTORY_KEYS = 1000  # over all streams
HISTORY_POINTS = 256
POSTED_BYTES = 4 * MESSAGE_BYTES  # of HTTP bodies under way at once
WATCHED_BYTES = 256 * 2**20  # waiting for one reader of server-sent events
REQUEST_S = 30  # for an HTTP request to arrive, and for its events to reach the disk
