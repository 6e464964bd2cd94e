"""Tells the user, in one line a scan, what became of it."""

import sys
from collections.abc import Callable, Sequence

from stillscan.cohort.ranks import is_first_rank
from stillscan.cohort.running import Outcome


def describe_correction(outcome: Outcome) -> str:
    result = outcome.result
    parts = [] if result.get("motion_score") is None else [f"motion score {result['motion_score']:.3g}"]
    if "motion_detected" in result:
        parts.append("motion detected" if result["motion_detected"] else "no motion detected")
    if "status" in result and not result["settings"].get("check"):
        parts.append(result["status"])
    report = outcome.folder / "report.html"
    return f"{', '.join(dict.fromkeys(parts)) or 'done'}; see {report if report.exists() else outcome.folder}"


def print_outcomes(outcomes: Sequence[Outcome], describe: Callable[[Outcome], str]) -> int:
    """Prints successes to stdout and failures to stderr, and returns the exit status."""
    for outcome in outcomes if is_first_rank() else ():
        if outcome.error:
            print(f"stillscan: {outcome.error}", file=sys.stderr)
        else:
            line = f"{outcome.folder.name}: {'finished earlier, ' * outcome.skipped}{describe(outcome)}"
            print("".join(letter if letter.isprintable() else " " for letter in line))
    return int(any(outcome.error for outcome in outcomes))
