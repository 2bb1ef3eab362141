"""The folder for what can be made again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_home() -> Path:
    home = os.environ.get("GQAC_CACHE_DIR") or user_cache_path("gqa_compiler")
    return Path(home).expanduser().absolute()
