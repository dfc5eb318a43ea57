from collections.abc import Iterator

import numpy as np

from updater.inference import sketch
from updater.inference.families.base import Events, Fault
from updater.inference.families.normal import Normal

LARGEST = np.float64(sketch.LARGEST)  # so that narrow types are widened to meet it


class Histogram(Normal):
    """Values of zero or more and of any shape, such as latencies.

    These statistics give the mean, as for any measurement. For the quantiles, the stream also keeps a sketch of each
    key, which is no row of statistics, since only a few of its many bins are in use.
    """

    name = "histogram"
    optional = ()
    has_sketch = True
    least = 0.0

    def checks(self, events: Events) -> Iterator[Fault]:
        yield "negative", "value must not be negative", events["value"] < 0
        yield "too_large", f"value must be at most {LARGEST:g}; use a larger unit", events["value"] > LARGEST
