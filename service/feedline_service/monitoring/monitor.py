"""A server's watch over its streams. Used on the event loop alone."""

import asyncio
import logging
import re
import secrets
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from starlette.requests import HTTPConnection

from feedline.api.plan import Plan
from feedline_service.admission.draining import ShuttingDownError
from feedline_service.monitoring import logs
from feedline_service.monitoring.readers import Reader, Report
from feedline_service.monitoring.watches import Readings, Watch
from feedline_service.sending.feeds import RunFeed
from feedline_service.sending.streaming import Sender
from feedline_wire import NotFoundError

_SAMPLE_SECONDS = 1.0
# With more streams than these, each is heard and sampled less often than once a second.
_REPORTS_A_SECOND, _SAMPLES_A_SECOND = 20, 40
_MOST_IDLE_WATCHES = 256
_OPENED = ("rank", "world_size", "epoch", "position", "transport", "address", "reconnects")
_SENT = ("rank", "elements", "bytes", "seconds")
_STREAM_ID, _RECONNECTS = re.compile(r"[0-9a-zA-Z_-]{1,64}"), re.compile(r"[0-9]{1,9}")


class Monitor:
    def __init__(self) -> None:
        self.watches: OrderedDict[str, Watch] = OrderedDict()
        self.descriptions: list[dict[str, Any]] = []
        """Of all pipelines, as the catalog last gave them."""
        self._sampled: dict[Watch, int] = {}
        """With the number of its live readers."""

    @contextmanager
    def watching(self, feed: RunFeed, sender: Sender) -> Iterator[None]:
        """Counts and logs what one connection is sent."""
        request, watch = HTTPConnection(sender.scope), self._watch(feed.id, feed.plan)
        named = _parameter(request, "stream", _STREAM_ID)
        id = named or secrets.token_hex(8)
        reconnects = int(_parameter(request, "reconnects", _RECONNECTS) or 0)
        address = request.client.host if request.client else None
        reader = watch.readers.get(id) or Reader(id, feed, address, bool(reconnects), bool(named))
        reader.connect(feed, request.scope["type"], reconnects)
        watch.events["reconnects" if reconnects else "streams"] += 1
        with logs.about(pipeline=feed.id, stream=id), watch.serving(reader, feed.plan):
            self._keep_sampling(watch)
            logs.log("stream opened", **_facts(reader, _OPENED))
            try:
                yield
            finally:
                reader.disconnect(feed)
                if sender.error and not isinstance(sender.error, ShuttingDownError):
                    reader.error = message = str(sender.error)
                    watch.events["failures"] += 1
                    failure = {"time": time.time(), "stream": id, "rank": reader.rank}
                    watch.errors.append(failure | {"message": message})
                    logs.log("stream failed", logging.WARNING, **_facts(reader, (*_SENT, "error")))
                else:
                    logs.log("stream closed", **_facts(reader, _SENT))

    def hear(self, id: str, stream: str, report: Report, open_streams: int) -> float:
        """Gives the seconds until the next report is wanted."""
        watch = self.watches.get(id)
        if watch is None or stream not in watch.readers:
            raise NotFoundError(f"this server has no stream {stream!r:.80} of {id!r:.80}")
        report.interval = max(report.interval, open_streams / _REPORTS_A_SECOND)
        watch.readers[stream].hear(report)
        self._keep_sampling(watch)
        return report.interval

    def readings(self, ids: Iterable[str]) -> dict[str, Readings]:
        return {id: self.watches[id].readings() for id in ids if id in self.watches}

    def forget(self, id: str) -> None:
        if self.watches.pop(id, None):
            logs.log("pipeline deleted", pipeline=id)

    def _watch(self, id: str, plan: Plan) -> Watch:
        if id not in self.watches:
            idle = [key for key, watch in self.watches.items() if watch not in self._sampled]
            for key in idle[:-_MOST_IDLE_WATCHES]:
                del self.watches[key]
            self.watches[id] = Watch(plan)
        self.watches.move_to_end(id)
        return self.watches[id]

    def _keep_sampling(self, watch: Watch) -> None:
        """Each watch has a timer of its own, so that no one call holds up the loop for long."""
        if watch not in self._sampled:
            self._sampled[watch] = 0
            asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, self._sample, watch)

    def _sample(self, watch: Watch) -> None:
        self._sampled[watch] = live = watch.sample()
        if not live:
            del self._sampled[watch]
            return
        delay = max(_SAMPLE_SECONDS, sum(self._sampled.values()) / _SAMPLES_A_SECOND)
        spread = 1 + secrets.randbelow(20) / 100
        asyncio.get_running_loop().call_later(delay * spread, self._sample, watch)


def _parameter(request: HTTPConnection, name: str, form: re.Pattern[str]) -> str | None:
    value = request.query_params.get(name, "")
    return value if form.fullmatch(value) else None


def _facts(reader: Reader, names: tuple[str, ...]) -> dict[str, object]:
    described = reader.describe()
    return {name: described[name] for name in names}
