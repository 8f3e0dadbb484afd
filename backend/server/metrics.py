"""Prometheus metrics: the front's own timings, and the pool's state at the moment of the scrape."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from prometheus_client import CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from backend.errors import UnavailableError
from backend.pool.client import Pool
from backend.pool.overview import overview

_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 100)
_RECENT = 500
_COUNTERS = {
    "cache_hits": "Clicks that found their embedding ready.",
    "cache_misses": "Clicks that waited for their embedding.",
    "embeddings": "Images and crops embedded for clicks.",
    "busy_seconds": "Time spent in the models.",
}


class Metrics(Collector):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        self._seconds = Histogram(
            "samdino_predict_seconds",
            "Time to answer a predict.",
            ["kind", "outcome"],
            buckets=_BUCKETS_S,
            registry=self._registry,
        )
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT))

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        start, outcome = time.perf_counter(), "error"
        try:
            yield
            outcome = "ok"
            self._recent[kind].append(time.perf_counter() - start)
        finally:
            self._seconds.labels(kind, outcome).observe(time.perf_counter() - start)

    def latencies(self) -> list[tuple[str, int, float, float]]:
        """Kind, count, median and 95th percentile of the latest answers, in seconds."""
        ordered = {kind: sorted(times.copy()) for kind, times in self._recent.copy().items() if times}
        return [(kind, len(times), median(times), times[int(0.95 * len(times))]) for kind, times in ordered.items()]

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        try:
            state = overview(self._pool)
        except UnavailableError:
            state = None
        yield GaugeMetricFamily("samdino_queue_server_up", "Whether the queue server answers.", int(state is not None))
        if state is None:
            return
        ready = GaugeMetricFamily("samdino_worker_ready", "Whether a live worker takes jobs.", labels=["lane", "slot"])
        for worker in state.workers:
            ready.add_metric([worker.lane, worker.slot], int(worker.state == "ready"))
        yield ready
        waiting = GaugeMetricFamily(
            "samdino_queue_jobs", "Jobs that wait for a file or for their turn.", labels=["lane"]
        )
        for lane, length in state.waiting.items():
            waiting.add_metric([lane], length)
        yield waiting
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"samdino_worker_{name}", meaning, labels=["lane", "slot"])
            for worker in state.workers:
                counter.add_metric([worker.lane, worker.slot], worker.counters.get(name, 0))
            yield counter
