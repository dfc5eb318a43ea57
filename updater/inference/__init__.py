"""Arrays in, arrays out: families, priors and the statistics built on them."""
