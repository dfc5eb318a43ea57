"""Every limit, in one place. docs/production.md has the same table for users, and a test keeps the two equal."""

from updater_client.protocol import MESSAGE_BYTES, MESSAGE_EVENTS

__all__ = ["MESSAGE_BYTES", "MESSAGE_EVENTS"]

# Events
RESCUED_BYTES = 4 * 2**20  # the largest message that is walked byte by byte to save the neighbours of a bad event
MESSAGE_VALUES = 6_000_000  # items of lists, with each list or map counted twice more: under 250 MB once decoded
NESTING_LEVELS = 1000  # of lists and maps in an event; the decoders go on beyond it for as long as their stack lasts
LINE_BYTES = 16 * 2**20  # one line of a file
FOLLOWED_LINE_BYTES = 2**20  # one line of a followed log
FOLLOWED_FILES = 2000  # of one input, with the rotated ones
LABEL_CHARACTERS = 4096
LARGEST_VALUE = 1e100  # squares of it, summed over any number of events, stay finite
LARGEST_COUNT = 2**53  # above it a float no longer holds every whole number
AHEAD_S = 86_400  # how far ahead of the clock an event may be dated

# Streams
NAME_CHARACTERS = 200
LABELS = 16
PATTERNS = 1000  # of one field
KEYS = 2_000_000  # the default of max_keys
CATEGORIES = 10_000
QUANTILES = 20  # that a histogram stream shows
CELLS = 500_000_000  # keys times statistics in one stream: 4 GB
USERS = 100_000_000  # remembered by one stream with `unit`
PRIOR_COMPONENTS = 1000
PRIOR_POINTS = 10_000  # hypotheses, or corners of a density
LEARNED_PRIORS = 200  # values of `learned_by` that have their own, in one stream
LEARNED_CATEGORIES = 100

# Experiments and alerts
ARMS = 50
EXPERIMENT_ARMS = 100_000  # over all the values of `each`
JOINED_USERS = 20_000_000  # in one experiment with metrics: about 2 GB with four of them
WAITING_EVENTS = 10_000_000  # of one metric, for their users' exposures: up to 400 MB
WITHDRAWN = 10  # decisions that one test remembers having withdrawn
PERIODS = 128  # kept for one experiment; older ones are merged
NOTICES = 10_000  # alerts and verdicts waiting for a webhook
PAGES = 10_000  # firing groups of one alert that Alertmanager is told of singly

# Senders
CONNECTIONS = 2_000
PRODUCERS = 100_000
PRODUCER_IDLE_S = 7 * 86_400
PUBLISHERS = 10_000  # numbering their messages
RECEIPTS = 100_000  # idempotency keys and loaded files, each

# Scraping
SCRAPED_BYTES = 32 * 2**20  # one answer, decompressed
SCRAPED_SERIES = 50_000  # that streams take from one target

# Queries
OPEN_QUERIES = 256
CURSORS = 32
SERIES_STEPS = 11_000
SERIES_ROWS = 250_000
PAST_NOTICES = 10_000  # of alerts; the oldest go first
EXPLAINED_GROUPS = 1000  # of an alert, in one answer
SAMPLE_VALUES = 2_000_000
PREDICTED_VALUES = 100_000  # the longest pmf in a prediction

# HTTP
POSTED_BYTES = 4 * MESSAGE_BYTES  # of bodies under way at once
WATCHED_BYTES = 256 * 2**20  # waiting for the readers of server-sent events, if `max_memory` leaves so much
REQUEST_S = 30  # for a request to arrive, and for its events to reach the disk
METRIC_SERIES = 10_000  # of keys, arms and firing alerts, in one scrape
