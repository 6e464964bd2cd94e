"""Runs one job on each scan of a cohort. A scan that fails does not stop the rest, and a finished one is skipped."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stillscan import __version__
from stillscan.cohort.digests import scan_digest
from stillscan.cohort.folders import choose_folders
from stillscan.cohort.ranks import is_first_rank, share_out
from stillscan.errors import InputError, describe_error
from stillscan.io.atomic import locked, recover, staged
from stillscan.io.records import plain, read_result, stamp, write_json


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


@dataclass(frozen=True)
class Job:
    """What to do with each scan.

    Attributes:
        task: the command's name. Results of different tasks never replace each other.
        work: ``work(scan, folder, name)`` writes into the empty ``folder`` and returns the facts for result.json.
        settings: everything besides the scan that the result depends on.
        attachments: further input files, such as masks. They are hashed with the settings, and never overwritten.
    """

    task: str
    work: Callable[[Path, Path, str], Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    attachments: Sequence[Path] = ()

    def run(self, scans: Sequence[Path], output_dir: str | Path) -> list[Outcome]:
        """Makes ``output_dir/<name>/`` for each scan, sharing the scans out over the ranks under ``torchrun``."""
        output_dir = Path(output_dir)
        if not scans:
            raise InputError("no scan was given: name a file, a folder or a manifest")
        if output_dir.exists() and not output_dir.is_dir():
            raise InputError(f"{output_dir}: the output must be a folder, and this is a file")
        attached = {"attachments_sha256": [scan_digest(path) for path in self.attachments]} if self.attachments else {}
        settings = plain({**self.settings, **attached})
        folders = choose_folders(scans, output_dir, self.task, bool(settings.get("check")), self.attachments)

        def work_through(cases: Sequence[tuple[Path, Path]]) -> list[Outcome]:
            progress = tqdm(cases, self.task, unit="scan", leave=False, disable=None if is_first_rank() else True)
            return [self._attempt(scan, folder, settings) for scan, folder in progress]

        return share_out(list(zip(scans, folders, strict=True)), work_through)

    def _attempt(self, scan: Path, folder: Path, settings: dict[str, Any]) -> Outcome:
        try:
            scan.stat()
            with locked(folder):
                return self._process(scan, folder, settings)
        except Exception as error:
            cause = describe_error(error)
            return Outcome(scan, folder, error=cause if cause.startswith(str(scan)) else f"{scan}: {cause}")

    def _process(self, scan: Path, folder: Path, settings: dict[str, Any]) -> Outcome:
        recover(folder)
        earlier = read_result(folder)
        if earlier and _is_finished(earlier, scan, folder, settings):
            return Outcome(scan, folder, earlier, skipped=True)
        with staged(folder) as partial:
            partial.mkdir()
            facts = self.work(scan, partial, folder.name)
            result = plain(
                {
                    **stamp(self.task),
                    "name": folder.name,
                    "input": scan.resolve(),
                    **facts,
                    "input_sha256": scan_digest(scan),
                    "settings": settings,
                    "files": sorted(entry.name for entry in partial.iterdir()),
                }
            )
            write_json(partial / "result.json", result)
            if folder.is_dir():
                _keep_users_files(folder, partial, earlier["files"] if earlier else [])
        return Outcome(scan, folder, result)


def _is_finished(earlier: dict[str, Any], scan: Path, folder: Path, settings: dict[str, Any]) -> bool:
    same = earlier["settings"] == settings and earlier["version"] == __version__
    if same and not all((folder / name).exists() for name in earlier["files"]):
        return False
    holds_the_score = settings.get("check") and not earlier["settings"].get("check")
    return bool(same or holds_the_score) and earlier["input_sha256"] == scan_digest(scan)


def _keep_users_files(old: Path, new: Path, written: Sequence[str]) -> None:
    """Whatever was added to a result folder outlives its replacement."""
    for entry in old.iterdir():
        if entry.name in (*written, "result.json"):
            continue
        if (new / entry.name).exists():
            raise InputError(f"{entry} was not written by stillscan and would be overwritten: move it away")
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, new / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, new / entry.name, follow_symlinks=False)
