"""Relax passes, one to a file. gqa_compiler/compiler/pipeline.py puts them in order."""

import tvm_ffi

from gqa_compiler.support.errors import GqaError

tvm_ffi.register_error(GqaError)  # or one that a pass raises would leave TVM as a RuntimeError
