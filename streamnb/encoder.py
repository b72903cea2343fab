"""A frozen sentence encoder in ONNX, from the Hugging Face hub or from a folder."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.errors import ConfigError, printable, quote

_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
"""In order of preference. Only one of these, its data and JSON are fetched, so no code is run."""
_POOLING = "1_Pooling/config.json"
_SETTINGS = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
_BATCH, _BATCH_CHARACTERS = 32, 8_000
_MOST_CHARACTERS = 20_000
"""More than any sentence encoder reads, and it spares the tokenizer the rest of a long text."""


class Encoder:
    """Turns texts into vectors of unit length."""

    def __init__(self, folder: Path, weights: str) -> None:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        rules = json.loads(path.read_bytes()) if (path := folder / _POOLING).exists() else {}
        modes = {"cls_token": PoolingType.CLS, "lasttoken": PoolingType.LAST_TOKEN}
        chosen = (mode for name, mode in modes.items() if rules.get(f"pooling_mode_{name}"))
        pooling, digest = next(chosen, PoolingType.MEAN), sha256()
        # A model of over 2 GB keeps its numbers in a file beside the graph.
        for path in (*sorted(folder.glob(f"{weights}*")), folder / "tokenizer.json"):
            with path.open("rb") as file:
                digest.update(file_digest(file, "sha256").digest())
        digest.update(pooling.name.encode())
        self.digest = digest.hexdigest()[:16]
        """Of all that decides the vectors, wherever it was loaded from."""
        name = f"streamnb/{self.digest}-{len(TextEmbedding.list_supported_models())}"
        TextEmbedding.add_custom_model(name, pooling, True, ModelSource(hf=name), 0, weights)
        self._model = TextEmbedding(name, str(folder), specific_model_path=str(folder))
        self._latest: dict[str, Any] = {}
        """A batch that is checked and then learned, or is tried again, is encoded only once."""

    def encode(self, texts: Sequence[str], *, alone: bool = False) -> list[NDArray[np.float16]]:
        """A quantised model's vectors depend a little on their batch, unless each is `alone`."""
        batches, wanted = list[list[str]](), {text[:_MOST_CHARACTERS] for text in texts}
        found = {} if alone else {t: vector for t, vector in self._latest.items() if t in wanted}
        for text in sorted(wanted - found.keys(), key=lambda one: (len(one), one)):
            size = len(batches[-1]) if batches and not alone else _BATCH
            if size >= _BATCH or size * len(text) > _BATCH_CHARACTERS:
                batches.append([])
            batches[-1].append(text)
        for batch in batches:
            found |= zip(batch, self._model.embed(batch), strict=True)
        self._latest = found or self._latest
        return [found[text[:_MOST_CHARACTERS]].astype(np.float16) for text in texts]


@cache
def load_encoder(name: str) -> Encoder:
    try:
        folder = Path(name) if Path(name).is_dir() else _fetched(name)
        weights = next((one for one in _WEIGHTS if (folder / one).is_file()), None)
        if weights is None:
            raise FileNotFoundError(f"it has none of {', '.join(_WEIGHTS)}")
        return Encoder(folder, weights)
    except ImportError:
        raise ConfigError("an encoder needs the extra `embed`: pip install '.[embed]'") from None
    except Exception as error:  # The hub, the tokenizer and the runtime each have their own kinds.
        cause = printable(str(error).strip().partition("\n")[0])
        raise ConfigError(f"the encoder {quote(name, 200)} cannot be loaded: {cause}") from None


def _fetched(name: str) -> Path:
    """The hub is asked only once, so a new revision there cannot stop a worker that restarts."""
    from huggingface_hub import list_repo_files, snapshot_download, try_to_load_from_cache

    for weights in _WEIGHTS:
        with suppress(ValueError):
            if isinstance(cached := try_to_load_from_cache(name, weights), str):
                folder = Path(cached).parents[weights.count("/")]
                if all((folder / one).exists() for one in _SETTINGS[:2]):
                    return folder
    offered = list_repo_files(name)
    wanted = [*[f"{one}*" for one in _WEIGHTS if one in offered][:1], *_SETTINGS, _POOLING]
    return Path(snapshot_download(name, allow_patterns=wanted))
