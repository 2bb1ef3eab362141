"""The operators that the compiler lists."""

import gqa_compiler.frontend.importer  # noqa: F401  (finds the converters)
from gqa_compiler.frontend.conversion.registry import CONVERTERS

__all__ = ["CONVERTERS"]
