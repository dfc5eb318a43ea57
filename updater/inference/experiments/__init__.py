"""The mathematics of experiments, for many of them at once.

Posterior figures describe (`comparison`, `lift`). Sequential evidence decides (`cells`, `clumping`, `evidence`), unless
the traffic was not split as intended (`split`).
"""
