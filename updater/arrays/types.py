"""Names for the array types that the whole package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Flags = NDArray[np.bool_]
type Generator = np.random.Generator
