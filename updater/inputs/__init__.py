"""Where outside events come from. An input yields message bodies and a position, and knows nothing of what follows."""
