"""Relax passes, one to a file. gqa_compiler/pipeline.py puts them in order."""

import tvm_ffi

from gqa_compiler.errors import GqaError

tvm_ffi.register_error(GqaError)  # or one that a pass raises would leave TVM as a RuntimeError
