"""RAM55 and RUM20 (Perron et al. 2019). Their authors state no licence, so they are fetched, not bundled."""

import hashlib
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxphylo.core.cache import cache_folder
from jaxphylo.core.errors import InputError
from jaxphylo.core.states import protein_space, rotamer_space
from jaxphylo.io.text import read_text
from jaxphylo.models.rate_model import Exchangeabilities

PUBLISHED_MODELS = {"RAM55": rotamer_space, "RUM20": protein_space}
COMMIT = "cfaa903d6f041eb91912d8ddb8384f59f1006d6a"
HOME = f"https://raw.githubusercontent.com/UmbertoPerron/RAM55/{COMMIT}/Supplementary_Files"
DIGESTS = {
    "RAM55_rates.ng": "cbb46b0fb02ac7ae3d8188ac2aebd27dc63b8029989852bfe6398379632afdd3",
    "RAM55_freqs.ng": "ae37e0c8266d3d4ed002e399d66bbd4430605fa58259e0a0299729bf29e44f6c",
    "RUM20_rates.ng": "5a31807f7e128d5f7faf58d8d93f0c65c7fa68b026df767f4b51c3ee89489055",
    "RUM20_freqs.ng": "6a062cae22153e38d764087b14b823f52faeba6642785dc5ad7a6c66fd3f53fe",
}


def read_published_model(name: str, folder: str = "") -> Exchangeabilities:
    """Read a model from a folder that the user names, else from the cache, which is filled once."""
    space, files = PUBLISHED_MODELS[name](), [f"{name}_rates.ng", f"{name}_freqs.ng"]
    place, count = Path(folder) if folder else _fetched(name, files), len(space.states)
    upper = _numbers(place / files[0], count * (count - 1) // 2)
    frequencies = _numbers(place / files[1], count)
    rates = np.zeros((count, count))
    rates[np.triu_indices(count, 1)] = upper
    model = Exchangeabilities(name, space, rates + rates.T, frequencies / frequencies.sum())
    model.digest = hashlib.sha256(upper.tobytes() + frequencies.tobytes()).hexdigest()
    return model


def _fetched(name: str, files: list[str]) -> Path:
    """Download the files unless the cache has them, and return their folder."""
    import pooch

    folder = cache_folder() / "models"
    try:
        for file in files:
            pooch.retrieve(f"{HOME}/{file}", DIGESTS[file], file, folder)
    except (OSError, ValueError) as error:
        cause = "it could not be downloaded"
        if isinstance(error, ValueError):
            cause = "the download is not the published file"
        raise InputError(
            f"--model {name}: {cause}. Fetch {HOME}/{files[0]} and {HOME}/{files[1]} . "
            f"Put them in {folder}, or in any FOLDER and use --model {name}:FOLDER."
        ) from None
    return folder


def _numbers(path: Path, count: int) -> Float[np.ndarray, " count"]:
    words = read_text(path)[0].split()
    try:
        numbers = np.array(words, float)
    except ValueError:
        numbers = np.zeros(0)
    if len(numbers) != count or not ((numbers >= 0) & (numbers < 1e100)).all() or not numbers.any():
        raise InputError(
            f"{path}: should hold {count:,} numbers that are not negative. Fetch it from {HOME} ."
        )
    return numbers
