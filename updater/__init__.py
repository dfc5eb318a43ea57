"""A Bayesian posterior for every key of a live event stream."""
