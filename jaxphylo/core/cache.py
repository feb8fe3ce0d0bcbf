"""The user's cache folder, for compiled programs and downloaded models."""

import os
from pathlib import Path


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("JAXPHYLO_CACHE_DIR") or user_cache_path("jaxphylo"))
