"""Running a sweep's tasks on a Dask cluster."""

import copy
import threading
import uuid
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from csilink.codecs.plugins import run_plugin
from csilink.errors import CsilinkError, ModelError, SpecError
from csilink.evaluation import Evaluation
from csilink_lab.sweep.cache_keys import hash_own_code, list_library_versions
from csilink_lab.sweep.grid import Point
from csilink_lab.sweep.plugin_code import ModuleSource, SourceImporter
from csilink_lab.sweep.tasks import PartialResult, Task, prepare_points, run_task

type TaskOutcome = tuple[Task, list[PartialResult], bool]  # the last: whether it may be cached

_CONNECT_TIMEOUT_S = 10
_import_lock = threading.Lock()
_imported_job_ids: set[str] = set()  # in a worker, the one job whose plugins are imported
_thread_state = threading.local()


@dataclass(frozen=True)
class Job:
    """What a worker needs for any task of one run. Each worker receives it once.

    Attributes:
        fingerprints: That of each point's model, as the client has read it.
        modules: The source of all plugins' modules, so that workers need not install them.
        plugin_module_names: The modules of the plugin files, which register codecs.
    """

    points: Sequence[Point]
    sample_options: dict[str, Any]
    fingerprints: Sequence[str]
    modules: Mapping[str, ModuleSource]
    plugin_module_names: Sequence[str]
    code_hash: str = field(default_factory=hash_own_code)
    library_versions: Mapping[str, str | None] = field(default_factory=list_library_versions)
    job_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def get_job(self) -> Job:
        """Return self. As a task, unlike scattered data, the job outlives the loss of a worker."""
        return self

    def load_evaluations(self) -> list[Evaluation]:
        """Import the plugins and load the codecs, for one thread of a worker."""
        if self.code_hash != hash_own_code():
            raise CsilinkError(
                "a Dask worker runs other csilink code than this command; install the same "
                "version there, and restart the worker"
            )
        with _import_lock:
            if self.job_id not in _imported_job_ids:
                _imported_job_ids.clear()
                SourceImporter(self.modules).install_modules()
                for name in self.plugin_module_names:
                    run_plugin(*self.modules[name])
                _imported_job_ids.add(self.job_id)
            evaluations = prepare_points(copy.deepcopy(self.points), self.sample_options)
        for evaluation, fingerprint in zip(evaluations, self.fingerprints, strict=True):
            if evaluation.codecs[0].fingerprint != fingerprint:
                raise ModelError(
                    f"a Dask worker has other weights for {evaluation.labels[0]} than this "
                    "command; give it the same files, and restart it"
                )
        return evaluations


def _run_worker_task(job: Job, task: Task) -> TaskOutcome:
    if getattr(_thread_state, "job_id", None) != job.job_id:
        _thread_state.evaluations = job.load_evaluations()
        _thread_state.job_id = job.job_id
    results = run_task(_thread_state.evaluations, task)
    return task, results, job.library_versions == list_library_versions()


def map_on_cluster(scheduler: str, job: Job, tasks: Sequence[Task]) -> Generator[TaskOutcome]:
    """Yield each task's outcome as it completes. Closing the iterator cancels the remainder."""
    if not find_spec("distributed"):
        raise SpecError(
            "`scheduler` needs Dask; in the csilink checkout, run: pip install '.[dask]'"
        )
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise SpecError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        job_future = client.submit(job.get_job, pure=False)
        futures = as_completed(
            [client.submit(_run_worker_task, job_future, task, pure=False) for task in tasks]
        )
        try:
            for future in futures:
                yield future.result()
        except KilledWorker:
            raise CsilinkError(
                "one task has made several Dask workers die; see their logs"
            ) from None
