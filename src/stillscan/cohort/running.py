"""Runs a job on each scan of a cohort. A scan that fails does not stop the rest, and a finished one is skipped."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from tqdm import tqdm

from stillscan import __version__
from stillscan.cohort.digests import Watched
from stillscan.cohort.folders import Folders, is_free
from stillscan.cohort.ranks import is_first_rank, share_out
from stillscan.cohort.results import amend_result, carry_over, is_whole, write_result
from stillscan.errors import InputError, describe_error
from stillscan.io.atomic import locked, staged
from stillscan.io.ownership import report_set_aside
from stillscan.io.records import plain, read_result, stamp
from stillscan.startup import reusing_memory


@dataclass(frozen=True)
class Outcome:
    """What became of one scan: ``result`` is its result.json, or ``error`` the line that says why there is none."""

    input: Path
    folder: Path
    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    skipped: bool = False


class CohortError(InputError):
    """Some scans failed, one line each. The others were finished, and ``outcomes`` holds them all."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        super().__init__("\n".join(outcome.error for outcome in outcomes if outcome.error))
        self.outcomes = outcomes


def require_success(outcomes: list[Outcome]) -> list[Outcome]:
    if any(outcome.error for outcome in outcomes):
        raise CohortError(outcomes)
    return outcomes


Case = tuple[Path, str]
"""A scan, and the variant of the job that it is for."""

Loop = Callable[[Sequence[Case], Callable[[Case], Outcome]], list[Outcome]]
"""Calls the function on each case in turn."""


@dataclass(frozen=True)
class Job:
    """What to do with each scan.

    Attributes:
        task: the command's name. Results of different tasks never replace each other.
        work: ``work(scan, folder, name)`` writes into the empty ``folder`` and returns the facts for result.json.
        settings: everything besides the scan that the result depends on.
        attachments: further input files, such as masks. They are hashed with the settings, and never overwritten.
        variant: tells apart results of one scan that belong side by side, such as its two bones. It ends their names.
        columns: a manifest's cells, which are stored for the tables. A result is not made afresh if they change.
    """

    task: str
    work: Callable[[Path, Path, str], Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    attachments: Sequence[Path] = ()
    variant: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def refusing(cls, task: str, error: InputError) -> "Job":
        """The job for a scan that is known to fail, so that it is listed like any other."""

        def refuse(*_: object) -> NoReturn:
            raise error

        return cls(task, refuse)

    def run(self, scans: Sequence[Path], output_dir: str | Path) -> list[Outcome]:
        """``run_jobs`` with this job for every scan."""
        return run_jobs([(self, scan) for scan in scans], output_dir)

    def make(self, folder: Path) -> Outcome:
        """For a job without a scan: makes that very folder, unless it holds something made in another way."""

        def is_the_same(earlier: dict[str, Any]) -> bool:
            return (earlier["task"], earlier["input"], earlier["settings"]) == (self.task, None, self._settings())

        with locked(folder):
            if not is_free(folder, is_the_same):
                raise InputError(f"{folder}: it holds something else and would be overwritten: choose another folder")
            return self._process(None, folder)

    def attempt(self, scan: Path, folders: Folders) -> Outcome:
        folder = next(folders.unshared(scan, self.variant))
        try:
            watched = Watched(scan)
            with folders.claimed(scan, self.variant, lambda earlier: self._is_about(watched, earlier)) as folder:
                return self._process(watched, folder)
        except Exception as error:
            cause = describe_error(error)
            return Outcome(scan, folder, error=cause if cause.startswith(str(scan)) else f"{scan}: {cause}")

    def _settings(self, attached: Sequence[Watched] = ()) -> dict[str, Any]:
        hashes = {"attachments_sha256": [each.digest() for each in attached]} if attached else {}
        return plain({**self.settings, **hashes})

    def _checks_a_correction(self, earlier: dict[str, Any]) -> bool:
        return bool(earlier and self.settings.get("check") and not earlier["settings"].get("check"))

    def _is_about(self, scan: Watched, earlier: dict[str, Any]) -> bool:
        """Whether an earlier result is this task's, for the scan at this path or for a copy of it."""
        if earlier.get("task") != self.task:
            return False
        same_path = earlier["input"] == str(scan.path.resolve()) and not self._checks_a_correction(earlier)
        return same_path or earlier["input_sha256"] == scan.digest()

    @reusing_memory()
    def _process(self, scan: Watched | None, folder: Path) -> Outcome:
        path, earlier = scan.path if scan else folder, read_result(folder) or {}
        attached = [Watched(attachment) for attachment in self.attachments]

        columns = {"columns": dict(self.columns)} if self.columns else {}

        def facts_from(place: Path) -> dict[str, Any]:
            about = {**stamp(self.task), "name": folder.name, "input": scan and path.resolve()}
            found = self.work(path, place, folder.name)
            inputs = {"input_sha256": scan and scan.digest(), "settings": self._settings(attached)}
            return plain({**about, **found, **columns, **inputs})

        if self._checks_a_correction(earlier):  # its score would take the correction's place, so it is only returned
            with TemporaryDirectory() as scratch:
                return Outcome(path, folder, facts_from(Path(scratch)))
        made_alike = (earlier.get("version"), earlier.get("settings")) == (__version__, self._settings(attached))
        if made_alike and earlier["input_sha256"] == (scan and scan.digest()) and is_whole(folder, earlier):
            if columns and earlier.get("columns") != self.columns:
                amend_result(folder, earlier := {**earlier, **columns})
            return Outcome(path, folder, earlier, skipped=True)
        with staged(folder) as partial:
            partial.mkdir()
            write_result(partial, facts_from(partial))
            aside = carry_over(folder, partial, earlier)
        if aside:
            report_set_aside(folder / aside)
        return Outcome(path, folder, read_result(folder) or {})


def run_jobs(jobs: Sequence[tuple[Job, Path]], output_dir: str | Path, loop: Loop | None = None) -> list[Outcome]:
    """Makes ``output_dir/<name>/`` for each scan with its job, sharing them out over the ranks under ``torchrun``."""
    output_dir = Path(output_dir)
    if not jobs:
        raise InputError("no scan was given: name a file, a folder or a manifest")
    if output_dir.exists() and not output_dir.is_dir():
        raise InputError(f"{output_dir}: the output must be a folder, and this is a file")
    job_for = {(scan, job.variant): job for job, scan in jobs}
    folders = Folders(output_dir, list(job_for), [path for job, scan in jobs for path in (scan, *job.attachments)])

    def work_through(cases: Sequence[Case]) -> list[Outcome]:
        hidden = None if is_first_rank() else True
        with tqdm(desc=jobs[0][0].task, total=len(cases), unit="scan", leave=False, disable=hidden) as progress:

            def attempt(case: Case) -> Outcome:
                outcome = job_for[case].attempt(case[0], folders)
                progress.update()
                return outcome

            return loop(cases, attempt) if loop else [attempt(case) for case in cases]

    return share_out(list(job_for), work_through)
