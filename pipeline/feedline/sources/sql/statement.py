"""The little that must be known of a query's text. The database is what keeps it read-only."""

import re
from collections.abc import Iterator, Sequence

from feedline_wire import SpecError

_COMMON = r"""--[^\n\r]*+|'[^']*+'?|"[^"]*+"?|[^\W\d][\w$]*+|\S"""
SQLITE = re.compile(rf"/\*.*?(?:\*/|\Z)|`[^`]*+`?|\[[^\]]*+\]?|{_COMMON}", re.DOTALL)
POSTGRESQL = re.compile(
    r"/\*.*?(?:\*/|\Z)|[eE]'(?:[^'\\]|\\.|'')*+'?|(\$(?:[^\W\d]\w*+)?\$).*?(?:\1|\Z)|" + _COMMON,
    re.DOTALL,
)
_AFTER_ORDER = ("LIMIT", "OFFSET", "FETCH", "FOR")


def _words(query: str, tokens: re.Pattern[str]) -> Iterator[re.Match[str]]:
    return (word for word in tokens.finditer(query) if not word[0].startswith(("--", "/*")))


def single_query(query: str, tokens: re.Pattern[str]) -> str:
    """The query without a closing semicolon or comment, so that it can stand in another."""
    words = list(_words(query, tokens))
    while words and words[-1][0] == ";":
        words.pop()
    if any(word[0] == ";" for word in words):
        raise SpecError("`query` holds several statements; give one SELECT")
    if not words or words[0][0].upper() not in ("SELECT", "WITH", "VALUES", "TABLE", "("):
        raise SpecError(f"`query` must be a SELECT, since sources only read; found {query!r:.80}")
    return query[: words[-1].end()]


def fully_ordered(query: str, columns: Sequence[int]) -> str:
    """A PostgreSQL query, sorted by these columns (from 1) after any order of its own."""
    depth, is_ordered, end, previous = 0, False, len(query), ""
    for word in _words(query, POSTGRESQL):
        text = word[0].upper()
        depth += (text == "(") - (text == ")")
        if not depth and previous not in ("AS", "."):
            is_ordered |= (previous, text) == ("ORDER", "BY")
            if text in _AFTER_ORDER and previous != "COLLATION":
                end = word.start()
                break
        previous = text
    # More keys would lose the ties that a query asks for.
    if not columns or re.search(r"(?i)\bwith\s+ties\b", query[end:]):
        return query
    keys = f"{',' if is_ordered else 'ORDER BY'} {', '.join(map(str, columns))}"
    return f"{query[:end]}\n{keys}\n{query[end:]}"
