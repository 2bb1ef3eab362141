"""Whether this machine has an NVIDIA GPU."""

import shutil

import pytest

HAS_GPU = shutil.which("nvidia-smi") is not None
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no NVIDIA GPU")
needs_no_gpu = pytest.mark.skipif(HAS_GPU, reason="there is a real GPU and driver")
