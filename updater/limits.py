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
