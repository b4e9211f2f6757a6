"""The commands that run the live link: `demo`, `gnb`, `ue` and `backup`."""

import os
import socket
import zlib
from pathlib import Path
from typing import Annotated

from typer import Option

from csilink_lab.cli import options as o
from csilink_lab.cli.groups import Plugins
from csilink_lab.cli.pipeline_options import PipelineOptions
from csilink_lab.cli.source_options import Channel, FileOptions

_DEFAULT_GRPC = "127.0.0.1:50051"
_DEFAULT_HTTP = "127.0.0.1:8000"
_DEFAULT_DATABASE = Path("csilink.db")
_MAX_SOURCE_NAME_LENGTH = 100

Grpc = Annotated[str, Option(metavar="HOST:PORT", help="Where UEs connect. Port 0 picks one.")]
Http = Annotated[str, Option(metavar="HOST:PORT", help="Where the dashboard and REST are served.")]
Database = Annotated[Path, Option(metavar="FILE", help="The SQLite file that stores every slot.")]


def demo(
    slots: Annotated[
        int | None, Option(min=1, metavar="N", help="End after this many, with a summary.")
    ] = None,
    grpc: Grpc = _DEFAULT_GRPC,
    http: Http = _DEFAULT_HTTP,
    db: Database = Path("csilink-demo.db"),
) -> None:
    """Run a gNB and several UEs, with the dashboard."""
    from csilink_lab.demo import run_demo

    run_demo(slots, grpc, http, db)


def gnb(
    grpc: Grpc = _DEFAULT_GRPC,
    http: Http = _DEFAULT_HTTP,
    db: Database = _DEFAULT_DATABASE,
    read_only: Annotated[
        bool, Option("--read-only", help="Browse the database without changing it; take no UEs.")
    ] = False,
    store_csi: Annotated[
        bool, Option("--store-csi", help="Store every slot's matrices, not only the latest.")
    ] = False,
    workers: Annotated[
        int, Option(min=1, max=256, metavar="N", help="Processes that decode and score.")
    ] = 1,
    model: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A model to serve in addition to the shipped ones."),
    ] = None,
    plugin: Plugins = None,
    token: o.Token = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Listen beyond loopback without a token.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another host name that browsers may use.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its PEM private key.")] = None,
    max_ues: Annotated[
        int, Option(min=1, metavar="N", help="Maximum number of connected UEs.")
    ] = 2000,
    max_memory: Annotated[
        int, Option(min=1, metavar="MB", help="Maximum memory reserved for the UEs' states.")
    ] = 4096,
    keep_days: Annotated[
        float | None, Option(min=0, metavar="DAYS", help="Delete runs that ended longer ago.")
    ] = None,
) -> None:
    """Decode and store reports, and serve the dashboard."""
    from csilink.errors import SpecError
    from csilink_gnb.access import Access
    from csilink_gnb.process import GnbConfig, run_gnb

    is_set = {
        "store_csi": store_csi,
        "workers": workers > 1,
        "model": model,
        "keep_days": keep_days is not None,
    }
    if read_only and (names := [name for name in is_set if is_set[name]]):
        raise SpecError(f"`{names[0]}` has no effect with `read_only`")
    config = GnbConfig(
        grpc_address=grpc,
        http_address=http,
        database_path=db,
        access=Access(token or None, no_auth, tuple(allow_host or ()), tls_cert, tls_key),
        model_paths=model or [],
        plugin_paths=plugin or [],
        worker_count=workers,
        max_ue_count=max_ues,
        max_memory_bytes=max_memory << 20,
        retention_days=keep_days,
        stores_csi=store_csi,
        is_read_only=read_only,
    )
    run_gnb(config)


def ue(
    gnb: Annotated[
        str, Option(metavar="HOST:PORT", help="The gNB's gRPC address.")
    ] = _DEFAULT_GRPC,
    name: Annotated[
        str | None, Option("--id", metavar="NAME", help="By default, the host and process.")
    ] = None,
    codec: o.Spec = "conditional",
    channel: Channel = "outdoor",
    file_options: FileOptions = FileOptions(),
    count: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Run UEs NAME-0 to NAME-(N-1).")
    ] = None,
    slots: o.Slots = None,
    seed: Annotated[
        int | None,
        Option(min=0, max=2**32 - 1, metavar="N", help="By default 0, or without --id its own."),
    ] = None,
    interval: Annotated[
        float,
        Option(min=0, max=3.6e6, metavar="MS", help="Wall-clock time per slot; 0 is unpaced."),
    ] = 40,
    pipeline_options: PipelineOptions = PipelineOptions(),
    truth: Annotated[bool, Option(help="Attach the true channel, for the gNB to score.")] = True,
    token: o.Token = None,
    tls_ca: Annotated[
        Path | None, Option(metavar="FILE", help="Use TLS, and trust this PEM certificate.")
    ] = None,
) -> None:
    """Stream a channel's reports to a gNB.

    It runs until the channel ends or you stop it.
    """
    from csilink.errors import SpecError
    from csilink.pipeline.builder import Pipeline
    from csilink.pipeline.config import PipelineConfig
    from csilink_ue.link import RunConfig
    from csilink_ue.process import run_ues
    from csilink_ue.transport import Endpoint

    endpoint = Endpoint.from_options(gnb, token, tls_ca)
    source = file_options.open_source(channel)
    config = PipelineConfig.from_options(pipeline_options.get_given_values(), source.interval_ms)
    config.reject_ineffective_options()
    pipeline = Pipeline.resolve_quantity(source, config, [codec])
    pipeline.report_source.resolve_sequence_count(count, 1)
    if config.warmup >= pipeline.report_source.resolve_slot_count(slots, config.warmup + 1):
        raise SpecError(
            f"`warmup={config.warmup}` leaves no slot to score; lower it, or raise `slots`"
        )
    if name is None:
        name = f"ue-{socket.gethostname()[:24]}-{os.getpid()}"
        seed = zlib.crc32(name.encode()) if seed is None else seed
    ue_ids = [f"{name}-{index}" for index in range(count)] if count else [name]
    source_name = Path(source.name).name[-_MAX_SOURCE_NAME_LENGTH:]
    run_config = RunConfig(
        endpoint=endpoint,
        codec=pipeline.load_codec(codec),
        report_format=pipeline.report_format,
        pipeline_config=config,
        seed=seed or 0,
        sends_ground_truth=truth,
        note=source_name,
        settings={
            "channel": source_name,
            **file_options.get_given_values(),
            "interval_ms": source.interval_ms,
        },
        ue_count=len(ue_ids),
    )
    run_ues(run_config, pipeline, ue_ids, slots, interval)


def backup(
    out: Annotated[Path, Option(metavar="FILE", help="The copy to write.")],
    db: Database = _DEFAULT_DATABASE,
    force: o.Force = False,
) -> None:
    """Copy a gNB's database to one file, while the gNB runs or after it was killed."""
    from csilink.output import check_output
    from csilink_gnb.store.database import copy_database
    from csilink_gnb.store.lock import WriterLock

    check_output(out, out.suffix.lower(), force)
    with WriterLock(out):  # so that no running gNB's database is replaced
        copy_database(db, out)
    print(f"wrote {out}")
