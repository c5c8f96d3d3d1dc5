"""Keeping tokens and passwords out of what is shown or logged."""

import re

_MASK = "***"
_SHORTEST = 8  # a shorter secret would garble ordinary words
# A message may cut a URL off before its @. Digits alone after the colon are a port.
_PASSWORD = re.compile(
    r"(://[^\s/:\[]{0,256}:)(?:(?!\d*/)\S{0,512}(?=@)|(?!\d*(?:[^\w%]|$))[^\s/'\"]+)"
)
_LONE_USER = re.compile(r"(https?://)[^\s/:?@]{1,512}(?=@)")  # without a password, it is a token
# Services name their secrets as they like, so any long value is taken for one.
_PARAMETER = re.compile(
    r"(?i)([?&](?:[\w-]{0,32}(?:password|pwd|token|secret|signature|sig|credential|key)="
    r"|[\w-]{1,64}=(?=[^&\s'\"]{16})))[^&\s'\"]+"
)

_secrets: set[str] = set()


def keep_secret(secret: str) -> None:
    if len(secret) >= _SHORTEST:
        _secrets.add(secret)


def hidden(text: str) -> str:
    """The text without this process's tokens, and without passwords and signatures in URLs."""
    for secret in tuple(_secrets):
        text = text.replace(secret, _MASK)
    if "://" in text:
        text = _LONE_USER.sub(rf"\1{_MASK}", _PASSWORD.sub(rf"\1{_MASK}", text))
    return _PARAMETER.sub(rf"\1{_MASK}", text) if "?" in text else text
