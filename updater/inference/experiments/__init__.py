"""The mathematics of experiments, for many of them at once.

Posterior figures describe: `comparison` integrates the arms' curves (`laws.curves`, `adaptive`) by the rule in `gauss`,
and `lift` solves for their ratio (`ratio`). Sequential evidence decides (`cells`, `matchups`,
`overdispersion`, `evidence`), unless the traffic was not split as intended (`split`). `adjustment` keeps the posterior
figures in agreement with it.
"""
