"""Turn short texts into unit vectors."""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from cachetools import LRUCache, cached

from failgraph.graph_schema import InvalidInput, Unavailable, one_line, stable_id

if TYPE_CHECKING:  # a command that compares nothing should not wait for numpy
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"
Encode = Callable[[str], Vectors]

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_ONNX = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_WEIGHTS_SHA256 = "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"
_DEFAULT_NAMES = {DEFAULT_MODEL, _DEFAULT_ONNX, "all-MiniLM-L6-v2"}

_MAX_TOKENS = 256
_MAX_CHARACTERS = 4000  # well past what the tokens can hold
_CACHED_TEXTS = 4096
_HUB_SECONDS = 8
_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
}


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Equal names promise equal vectors."""

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit-length row for each text."""


@cache
def load_embedder(model: str = DEFAULT_MODEL) -> Embedder:
    """The model with this name or in this folder. Nothing is loaded until the first text is embedded."""
    return _LazyEmbedder(model)


def cosines(rows: Sequence[bytes], columns: Sequence[bytes]) -> Vectors:
    """Of stored unit vectors. One that is missing is near to none."""
    import numpy as np

    size = max(map(len, [*rows, *columns]))
    left, right = (
        np.frombuffer(b"".join(one or bytes(size) for one in side), np.float32).reshape(len(side), size // 4)
        for side in (rows, columns)
    )
    return left @ right.T


class _LazyEmbedder:
    def __init__(self, model: str) -> None:
        self._model = model
        self._folder = Path(model).expanduser()
        self._loading = threading.Lock()
        self._encode: Encode | None = None
        # By digest, so that no text outlives its run here.
        remembered = cached(LRUCache(_CACHED_TEXTS), lambda text: stable_id("text", text), threading.Lock())
        self._vector = remembered(self._unit_vector)

    @cached_property
    def name(self) -> str:
        """A folder is named by its weights, so it may move, and a copy of the default is the default."""
        if self._model in _DEFAULT_NAMES:
            return DEFAULT_MODEL
        if not self._folder.is_dir():
            return self._model
        weights = _onnx_weights(self._folder) or _largest_file(self._folder)
        with weights.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return DEFAULT_MODEL if digest == _DEFAULT_WEIGHTS_SHA256 else f"sha256:{digest[:16]}"

    def embed(self, texts: Sequence[str]) -> Vectors:
        import numpy as np

        # One text at a time: padding to a batch costs more than it saves on a CPU, and changes the last bits.
        rows = [self._vector(text[:_MAX_CHARACTERS]) for text in texts]
        return np.stack(rows) if rows else np.empty((0, 0), dtype=np.float32)

    def _unit_vector(self, text: str) -> Vectors:
        with self._loading:
            self._encode = self._encode or self._load()
        vector = self._encode(text.encode(errors="replace").decode())
        return (vector / (float(vector @ vector) ** 0.5 or 1)).astype("float32")

    def _load(self) -> Encode:
        if self._model in _DEFAULT_NAMES:
            return _onnx_encoder(_default_file("onnx/model.onnx"), _default_file("tokenizer.json"))
        if weights := _onnx_weights(self._folder):
            return _onnx_encoder(weights, self._folder / "tokenizer.json")
        if self._folder.is_dir():
            return _sentence_transformers_encoder(str(self._folder))
        if self._folder.is_absolute() or self._model.startswith("."):
            raise InvalidInput(f"FAILGRAPH_EMBEDDING_MODEL names {self._model}, which is not a folder")
        return _sentence_transformers_encoder(self._model)


def _onnx_weights(folder: Path) -> Path | None:
    if not (folder / "tokenizer.json").is_file():
        return None
    return next(
        (path for path in (folder / "onnx/model.onnx", folder / "model.onnx") if path.is_file()), None
    )


def _largest_file(folder: Path) -> Path:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if not files:
        raise InvalidInput(f"FAILGRAPH_EMBEDDING_MODEL names {folder}, which holds no model")
    return max(files, key=lambda path: path.stat().st_size)


def _default_file(name: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(_DEFAULT_ONNX, name)
    return Path(path) if isinstance(path, str) else _download(name)


def _download(name: str) -> Path:
    from httpx2 import HTTPError
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        # The download itself would retry for minutes before it reported a missing network.
        get_hf_file_metadata(hf_hub_url(_DEFAULT_ONNX, name), timeout=_HUB_SECONDS)
        return Path(hf_hub_download(_DEFAULT_ONNX, name))
    except (OSError, HTTPError) as error:
        raise Unavailable(
            f"cannot download {_DEFAULT_ONNX} ({one_line(str(error), 100)}); "
            "point FAILGRAPH_EMBEDDING_MODEL at a folder with its onnx/model.onnx and tokenizer.json"
        ) from error


def _onnx_encoder(weights: Path, tokenizer_file: Path) -> Encode:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # texts are short, and requests bring their own threads
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        tokenizer = _tokenizer(tokenizer_file)
    except Exception as error:  # neither library's errors have a narrower base
        raise Unavailable(
            f"cannot load the embedding model {weights}: {one_line(str(error), 200)}"
        ) from error
    wanted = [entry.name for entry in session.get_inputs()]
    pooling = _pooling(tokenizer_file.parent / "1_Pooling/config.json")

    def encode(text: str) -> Vectors:
        ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = session.run(None, {name: inputs[name] for name in wanted})[0][0]
        return np.asarray(_POOLINGS[pooling](tokens))

    return encode


def _pooling(config: Path) -> str:
    """sentence-transformers once wrote a flag for each mode, and now writes its name."""
    settings = json.loads(config.read_bytes()) if config.is_file() else {}
    flags = [name for name, value in settings.items() if value and name.startswith("pooling_mode_")]
    flagged = [flag.removeprefix("pooling_mode_").split("_token")[0] for flag in flags]
    named = settings.get("pooling_mode") or flagged or "mean"
    mode = named if isinstance(named, str) else "+".join(named)
    if mode not in _POOLINGS:
        raise InvalidInput(f"{config} asks for the pooling {mode}, and only {', '.join(_POOLINGS)} are known")
    return mode


def _tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    # Set in the file's own terms, which tokenizers kept when version 1 changed its API.
    settings = json.loads(path.read_bytes())
    settings["padding"] = None
    settings["truncation"] = {"max_length": _MAX_TOKENS, "strategy": "LongestFirst", "stride": 0}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _sentence_transformers_encoder(model: str) -> Encode:
    if find_spec("sentence_transformers") is None:
        raise Unavailable(
            f"the embedding model {model} needs an extra: pip install 'failgraph[sentence-transformers]'"
        )
    from sentence_transformers import SentenceTransformer

    try:
        try:
            transformer = SentenceTransformer(model, local_files_only=True)
        except OSError:
            transformer = SentenceTransformer(model)
    except (OSError, ValueError) as error:
        raise Unavailable(
            f"cannot load the embedding model {model} ({one_line(str(error), 100)}); "
            "point FAILGRAPH_EMBEDDING_MODEL at a folder that holds it"
        ) from error
    encoding = threading.Lock()  # its tokenizer cannot be shared between threads

    def encode(text: str) -> Vectors:
        with encoding:
            vector: Vectors = transformer.encode(text, show_progress_bar=False)
        return vector

    return encode
