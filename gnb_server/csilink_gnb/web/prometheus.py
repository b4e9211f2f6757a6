"""The /metrics route, with one Prometheus family for each entry of the metric table."""

from collections.abc import Iterator
from typing import get_args

import prometheus_client as prometheus
from fastapi import APIRouter, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from csilink.link.gnb_session import Kind
from csilink.metrics.slots import MetricAccumulator
from csilink.metrics.table import METRICS, Aggregation, Metric
from csilink_gnb.runtime import Runtime
from csilink_gnb.web.parameters import Gnb

router = APIRouter(tags=["Cell"])


def _make_family(metric: Metric, accumulator: MetricAccumulator) -> prometheus.Metric:
    """Export linear values, since Prometheus derives rates and means from sums."""
    name = f"csilink_{metric.name}".replace("_db", "_ratio")
    total = accumulator.totals.get(metric.column, 0)
    if metric.aggregation is Aggregation.MAX:
        return GaugeMetricFamily(name, metric.label, total)
    if metric.aggregation is Aggregation.SUM:
        return CounterMetricFamily(f"{name}_{metric.unit}".rstrip("_"), metric.label, total)
    if metric.unit == "bits per slot":
        return CounterMetricFamily(name, f"{metric.title} (bits)", total)
    return SummaryMetricFamily(name, metric.title, accumulator.counts.get(metric.column, 0), total)


class _CellCollector(Collector):
    """Collects the cell's counters. No label depends on the UEs, so the output stays small."""

    def __init__(self, gnb: Runtime) -> None:
        self._gnb = gnb

    def collect(self) -> Iterator[prometheus.Metric]:
        gnb = self._gnb
        counters = gnb.get_counters()
        slots = CounterMetricFamily("csilink_slots", "Slots stored", labels=["kind"])
        for kind in get_args(Kind):
            slots.add_metric([kind], counters.kinds[kind])
        yield slots
        for metric in METRICS:
            yield _make_family(metric, counters.metrics)
        yield GaugeMetricFamily("csilink_connected_ues", "Open streams", gnb.connected_count)
        yield GaugeMetricFamily("csilink_store_ok", "Whether /healthz is 200", not gnb.error)
        yield GaugeMetricFamily("csilink_workers", "Decoding processes", gnb.worker_count)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def get_prometheus_metrics(gnb: Gnb) -> Response:
    """Prometheus text. Counters start at zero with the process."""
    registry = prometheus.CollectorRegistry()
    registry.register(_CellCollector(gnb))
    prometheus.ProcessCollector(registry=registry)
    return Response(prometheus.generate_latest(registry), media_type="text/plain; version=0.0.4")
