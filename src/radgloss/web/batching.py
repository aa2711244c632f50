"""Runs the images of concurrent requests through the model together."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from radgloss.cases.series import CaseFiles
from radgloss.cases.sources import Source
from radgloss.inference.model import BATCH_SIZE, Model
from radgloss.models.options import Options
from radgloss.schema import Description
from radgloss.threads import WORKERS


class Batcher:
    """A free worker takes whatever has queued up, so a lone request waits for nothing."""

    def __init__(self, model: Model) -> None:
        self._model, self._pool, self._lock = model, ThreadPoolExecutor(WORKERS), threading.Lock()
        self._waiting: dict[Options, list[tuple[Source, Future[Description | None]]]] = {}

    async def describe(self, source: Source, options: Options) -> Description:
        result: Future[Description | None] = Future()
        result.set_running_or_notify_cancel()  # a client that leaves must not cancel a row of a shared batch
        with self._lock:
            self._waiting.setdefault(options, []).append((source, result))
        self._pool.submit(self._run_batch, options)
        description = await asyncio.wrap_future(result)
        assert description  # only files on disk are ever passed over
        return description

    def _run_batch(self, options: Options) -> None:
        with self._lock:
            jobs, self._waiting[options] = self._waiting[options][:BATCH_SIZE], self._waiting[options][BATCH_SIZE:]
        try:
            descriptions = self._model.describe_batch([CaseFiles.single(source) for source, _ in jobs], options)
        except Exception as error:
            for _, result in jobs:
                result.set_exception(error)
        else:
            for (_, result), description in zip(jobs, descriptions, strict=True):
                result.set_result(description)
