import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    os.environ["JAXPHYLO_CACHE_DIR"] = str(tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="session")
def published():
    """Other people's data, which are not ours to bundle."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the published data are not in ../shared")
    return SHARED / "data"
