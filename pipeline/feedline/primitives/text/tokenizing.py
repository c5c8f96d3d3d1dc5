"""Hugging Face tokenizers, from a `tokenizer.json`."""

import threading
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from feedline.elements.columns import Column, Objects, Varying
from feedline.elements.spec import TEXT, ArraySpec
from feedline.expr.primitive import Array, Effort
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import load
from feedline.primitives.attachments import Attachment, attached
from feedline.primitives.library import Public, entry_of, one_of, published, whole_number
from feedline.primitives.text.items import one_text
from feedline_wire import DataError, SpecError

_FILE = "tokenizer.json"
_TEXT_AT_ONCE = 1 << 18  # bytes, whose copies stay in the processor's cache
_IDS = attrgetter("ids_dlpack")


def _library() -> Any:
    return load("tokenizers", "tokenizers")


class _OnThisThread:
    """Turns the library's own pool off, which would fight the pipeline's workers for the cores.

    The setting is the whole process's, so it comes back when the last block is done.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, None

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = _library().get_max_threads()
                _library().set_max_threads(1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                _library().set_max_threads(self._before)


_ON_THIS_THREAD = _OnThisThread()


@lru_cache(maxsize=8)
def _compiled(file: Attachment) -> Any:
    """Without the file's padding, which depends on the other rows of a block, or its truncation."""
    kind = _library().Tokenizer
    try:
        tokenizer = kind.from_str(file.data.decode())
        tokenizer.padding = tokenizer.truncation = None
        compiled = tokenizer.compile()
    except ValueError as error:
        raise SpecError(f"`tokenizer` is not a tokenizer.json: {error}") from None
    if getattr(tokenizer.model, "dropout", None):
        raise SpecError("the tokenizer's BPE dropout cannot be seeded; save it without dropout")
    return compiled


def _ending(compiled: Any, append: Any) -> Any:
    """The ids that follow each text."""
    if append is None:
        return np.empty(0, np.int64)
    found = compiled.token_to_id(append) if isinstance(append, str) else append
    if found is None:
        raise SpecError(f"`append`: the tokenizer has no token {append!r:.80}")
    return np.array([whole_number("append", found, 0, 2**31 - 1)], np.int64)


def _tokenizing(compiled: Any, ending: Any) -> tuple[Public, Public]:
    def block(
        text: Column,
        tokenizer: str,
        add_special_tokens: bool = True,
        max_length: int | None = None,
        *_: Any,
        **__: Any,
    ) -> Varying:
        cut = None if max_length is None else _library().Truncation(max_length - len(ending))
        pieces, lengths = [], list[int]()
        step = max(len(text) * _TEXT_AT_ONCE // max(text.nbytes, 1), 1)
        with _ON_THIS_THREAD:
            for start in range(0, len(text), step):
                texts = list(text.slice(start, min(start + step, len(text))).rows())
                encodings = compiled.encode_batch(
                    texts, add_special_tokens=add_special_tokens, truncation=cut
                )
                lengths += map(len, encodings)
                # NumPy would hand the GIL over for each row that it copies.
                joined = ending.tobytes().join([*map(np.from_dlpack, map(_IDS, encodings)), b""])
                pieces.append(np.frombuffer(joined, np.int64).astype(np.int32))
        return Varying(np.concatenate(pieces), np.array(lengths, np.int64)[:, None] + len(ending))

    def tokenize(
        text: Array,
        tokenizer: str,
        add_special_tokens: bool = True,
        max_length: int | None = None,
        append: str | int | None = None,
        sha256: str | None = None,
    ) -> Any:
        """The int32 token ids of one `str`. `tokenizer` is a `tokenizer.json`, or its folder.

        `append` is a token or an id to end with. `max_length` counts it and the special tokens.
        """
        try:
            return block(Objects([text]), tokenizer, add_special_tokens, max_length).values
        except (ValueError, TypeError) as error:
            raise DataError(f"fl.text.tokenize: {error}") from None

    return tokenize, block


def _tokenize_rule(text: Any, add_special_tokens: Any, max_length: Any, append: Any) -> ArraySpec:
    one_text(text)
    one_of("add_special_tokens", add_special_tokens, True, False)
    if max_length is not None:
        whole_number("max_length", max_length, 1 + (append is not None))
    return ArraySpec(np.int32, [None])


def _detokenizing(compiled: Any) -> Public:
    def detokenize(
        ids: Array, tokenizer: str, skip_special_tokens: bool = True, sha256: str | None = None
    ) -> Any:
        """The text that a 1-D array of token ids stands for."""
        try:
            return compiled.decode(ids.tolist(), skip_special_tokens)
        except (ValueError, OverflowError) as error:
            raise DataError(f"fl.text.detokenize: {error}") from None

    return detokenize


def _detokenize_rule(ids: Any) -> ArraySpec:
    if dtype_of(ids).kind not in "iu" or len(shape_of(ids) or ()) != 1:
        raise SpecError(f"it takes a 1-D array of integers, found {describe(ids)}")
    return ArraySpec(TEXT)


_TOKENIZE = entry_of("text", _tokenizing(None, None)[0], _tokenize_rule, effort=Effort.CACHED)
_DETOKENIZE = entry_of("text", _detokenizing(None), _detokenize_rule, effort=Effort.CACHED)


def _tokenize(builder: Any, *args: Any, **kwargs: Any) -> Any:
    given = _TOKENIZE.signature.bind(*args, **kwargs).arguments
    compiled = _compiled(attached(given, "tokenizer", _FILE))
    row, block = _tokenizing(compiled, _ending(compiled, given.get("append")))
    return builder.call(replace(_TOKENIZE, row=row, whole=block), **given)


def _detokenize(builder: Any, *args: Any, **kwargs: Any) -> Any:
    given = _DETOKENIZE.signature.bind(*args, **kwargs).arguments
    row = _detokenizing(_compiled(attached(given, "tokenizer", _FILE)))
    return builder.call(replace(_DETOKENIZE, row=row), **given)


tokenize = published(_TOKENIZE.name, _tokenize, _TOKENIZE.row)
detokenize = published(_DETOKENIZE.name, _detokenize, _DETOKENIZE.row)
