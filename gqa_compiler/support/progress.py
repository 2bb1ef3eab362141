"""How a long job tells its caller what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], None]
