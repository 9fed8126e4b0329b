"""Type aliases shared by the table parsers."""

from collections.abc import Callable, Sequence
from typing import Any

Columns = dict[str, list[Any]]
IsHeader = Callable[[Sequence[Any]], bool]
