"""The type of an array, and the key of axes in which every shape is stated."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
