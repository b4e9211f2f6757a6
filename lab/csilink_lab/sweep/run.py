"""Running a sweep: the tasks that its journal lacks, and then its report."""

import logging
import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from csilink.codecs.plugins import load_plugins
from csilink.errors import CsilinkError, SpecError
from csilink.evaluation import Evaluation, SampleOptions
from csilink.parallel import map_tasks
from csilink_lab.console import create_progress_bar
from csilink_lab.sweep.cache_keys import CacheKeys
from csilink_lab.sweep.cluster import Job, TaskOutcome, map_on_cluster
from csilink_lab.sweep.config import format_as_toml, read_sweep
from csilink_lab.sweep.grid import expand_grid
from csilink_lab.sweep.journal import Journal, open_journal
from csilink_lab.sweep.plugin_code import find_module_name
from csilink_lab.sweep.report import check_reference, render_report
from csilink_lab.sweep.summary import summarize_point
from csilink_lab.sweep.tasks import Task, plan_tasks, prepare_points, run_task

_logger = logging.getLogger("csilink.sweep")


def run_sweep(
    file: Path,
    output_directory: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    plugins: Sequence[Path] = (),
    force: bool = False,
) -> list[Path]:
    """Compute what the journal lacks, and write the tables and plots. Return their paths.

    Args:
        file: The sweep file.
        output_directory: For the journal and the report.
        workers: Number of local processes, by default one for each core.
        scheduler: The address of a Dask scheduler, to use instead of local processes.
        plugins: Plugin files, in addition to those that `file` names.
        force: Whether to discard the cached results of this sweep's points.
    """
    if workers and scheduler:
        raise SpecError("`workers` has no effect with `scheduler`")
    try:
        run = _SweepRun(file, plugins)
        with open_journal(output_directory) as journal:
            run.compute_results(journal, workers, scheduler, force)
            return run.write_report(journal)
    except CsilinkError as error:
        raise CsilinkError(f"{file}: {format_as_toml(str(error))}") from error


class _SweepRun:
    """A sweep whose channels and codecs are loaded, so that any mistake shows before the work."""

    def __init__(self, file: Path, plugins: Sequence[Path]) -> None:
        self.sweep = read_sweep(file)
        plugins = [*plugins, *map(self.sweep.resolve_path, self.sweep.keys.plugins)]
        load_plugins(plugins)
        check_reference(self.sweep)
        self.points = expand_grid(self.sweep)
        sample_options = self.sweep.keys.model_dump(include=set(SampleOptions.model_fields))
        self.evaluations = prepare_points(self.points, sample_options)
        module_names = list(map(find_module_name, plugins))
        cache_keys = CacheKeys(self.points, module_names)
        self.point_keys = list(
            map(cache_keys.compute_key, self.points, self.evaluations, strict=True)
        )
        self.job = Job(
            points=self.points,
            sample_options=sample_options,
            fingerprints=[evaluation.codecs[0].fingerprint for evaluation in self.evaluations],
            modules=cache_keys.plugin_code.modules,
            plugin_module_names=module_names,
        )

    def compute_results(
        self, journal: Journal, workers: int | None, scheduler: str | None, force: bool
    ) -> None:
        """Run the tasks whose results `journal` lacks, and store each as it completes."""
        all_keys = {key for index in range(len(self.points)) for key in self._list_keys(index)}
        if force:
            journal.delete_results(all_keys)
        missing_keys = {key for key in all_keys if not journal.has_result(key)}
        cached_count = len(all_keys) - len(missing_keys)

        def claim_result(index: int, sequences: range) -> bool:
            key = self._format_key(index, sequences)
            is_missing = key in missing_keys
            missing_keys.discard(key)
            return is_missing

        tasks = plan_tasks(self.evaluations, claim_result)
        if scheduler and tasks:
            outcomes = map_on_cluster(scheduler, self.job, tasks)
        else:
            outcomes = _map_locally(self.evaluations, tasks, workers)
        are_all_cached = True
        with closing(outcomes), create_progress_bar() as bar:
            progress = bar.add_task("sweep", total=len(all_keys), completed=cached_count)
            for (indices, sequences), results, is_cacheable in outcomes:
                journal.store_results(
                    (
                        self._format_key(index, sequences),
                        result,
                        is_cacheable and self.point_keys[index] is not None,
                    )
                    for index, result in zip(indices, results, strict=True)
                )
                are_all_cached = are_all_cached and is_cacheable
                bar.advance(progress, len(indices))
        if not are_all_cached:
            _logger.warning("results from workers with other library versions are not cached")

    def write_report(self, journal: Journal) -> list[Path]:
        """Replace the tables and plots by those of the journal's results."""
        summaries = [
            summarize_point(point, evaluation, map(journal.read_result, self._list_keys(index)))
            for index, (point, evaluation) in enumerate(
                zip(self.points, self.evaluations, strict=True)
            )
        ]
        return journal.replace_outputs(render_report(self.sweep, summaries))

    def _format_key(self, index: int, sequences: range) -> str:
        return f"{self.point_keys[index] or index} {sequences.start}-{sequences.stop}"

    def _list_keys(self, index: int) -> list[str]:
        return [self._format_key(index, item) for item in self.evaluations[index].split_sequences()]


def _map_locally(
    evaluations: Sequence[Evaluation], tasks: Sequence[Task], workers: int | None
) -> Generator[TaskOutcome]:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():  # a CUDA context does not survive a fork
        workers = 1
    yield from map_tasks(lambda task: (task, run_task(evaluations, task), True), tasks, workers)
