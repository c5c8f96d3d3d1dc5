"""`fl.text`: strings, hashing, vocabularies, JSON and tokenizers."""

from feedline.primitives.text.documents import json_field, parse_json
from feedline.primitives.text.hashing import hash_bucket
from feedline.primitives.text.strings import (
    contains,
    decode,
    ends_with,
    join,
    length,
    lower,
    ngrams,
    normalize,
    regex_extract,
    regex_match,
    regex_replace,
    replace,
    split,
    starts_with,
    strip,
    substring,
    to_number,
    upper,
)
from feedline.primitives.text.tokenizing import detokenize, tokenize
from feedline.primitives.text.vocabulary import build_vocabulary, lookup

__all__ = [
    "build_vocabulary",
    "contains",
    "decode",
    "detokenize",
    "ends_with",
    "hash_bucket",
    "join",
    "json_field",
    "length",
    "lookup",
    "lower",
    "ngrams",
    "normalize",
    "parse_json",
    "regex_extract",
    "regex_match",
    "regex_replace",
    "replace",
    "split",
    "starts_with",
    "strip",
    "substring",
    "to_number",
    "tokenize",
    "upper",
]
