"""Finds the tag that puts the images of each position in the order of time, or says why none does."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stillscan.errors import InputError
from stillscan.io.dicom.pixels import read_pixels
from stillscan.io.dicom.planes import CLOCKS, CONTENT_TIME, COUNTERS, GE_TIME, PHASE, Plane

Positions = Sequence[Sequence[Plane]]

PAUSE_S = 120.0
"""Runs of frames that are further apart than this belong to two injections."""

_DAY_S = 86400
_HEARTBEATS_S = 2.5
"""All phases of one position are taken within this time, and the frames of a perfusion series never are."""

_HEARTBEAT_S, _FEWEST_PHASES = 1.0, 5


def _values(positions: Positions, name: str) -> list[np.ndarray] | None:
    """Each position's values of a tag, if every image has it."""
    if not all(name in plane.stamps for group in positions for plane in group):
        return None
    values = [np.array([plane.stamps[name] for plane in group]) for group in positions]
    if name in CLOCKS and name != GE_TIME:  # a scan begins after the longest pause on the clock's face
        marks = np.unique(np.concatenate(values))
        start = marks[np.diff(marks, prepend=marks[-1] - _DAY_S).argmax()]
        values = [(group - start) % _DAY_S for group in values]
    return values


def _stamps(positions: Positions, name: str) -> list[np.ndarray] | None:
    """The same, if it also tells apart the images of each position."""
    values = _values(positions, name)
    return values if values and all(len(np.unique(group)) == len(group) for group in values) else None


def overlap_in_time(stamps: Sequence[np.ndarray]) -> bool:
    """Whether some frame starts before the last one is complete."""
    rising = np.array([np.sort(values)[: min(map(len, stamps))] for values in stamps])
    return bool((rising.max(axis=0)[:-1] >= rising.min(axis=0)[1:]).any())


def frame_order(positions: Positions) -> tuple[str, list[np.ndarray] | None]:
    """The most trusted tag that tells the frames apart, and each position's values of it.

    ContentTime may be the time of reconstruction, so a counter that disagrees with it goes first.
    """
    clock, counter = (
        next(((name, stamps) for name in names if (stamps := _stamps(positions, name))), None)
        for names in (CLOCKS, COUNTERS)
    )
    if clock and counter and clock[0] == CONTENT_TIME:
        agree = all(np.array_equal(a.argsort(), b.argsort()) for a, b in zip(clock[1], counter[1], strict=True))
        return clock if agree and not overlap_in_time(clock[1]) else counter
    return clock or counter or ("", None)


def check_not_gated(positions: Positions, name: str, stamps: list[np.ndarray] | None) -> None:
    """Refuses the phases of a heartbeat, which look like frames."""
    is_timed = stamps is not None and name in CLOCKS and name != CONTENT_TIME
    span_s, images = np.median([np.ptp(values) for values in stamps or [np.zeros(1)]]), max(map(len, positions))
    named = _stamps(positions, PHASE) is not None and not (is_timed and span_s > _HEARTBEATS_S)
    if named or (is_timed and images >= _FEWEST_PHASES and span_s < _HEARTBEAT_S):
        raise InputError(f"it holds {images} cardiac phases of a gated scan, and not the frames of a perfusion series")


def check_no_repeats(positions: Positions, is_ordered: bool) -> None:
    """Refuses an image that is there twice under two UIDs, or two that share their time while the others differ."""
    for group in positions:
        by_time = defaultdict(list)
        for plane in group:
            by_time[tuple(item for item in plane.stamps.items() if item[0] != CONTENT_TIME)].append(plane)
        shared = next((planes for planes in by_time.values() if len(planes) > 1), None)
        if shared is None or len(by_time) <= len(group) / 2:
            continue
        names = " and ".join(sorted(plane.pixels.path.name for plane in shared[:2]))
        if np.array_equal(*(read_pixels(plane.pixels)[plane.index] for plane in shared[:2])):
            raise InputError(f"a frame is duplicated: {names} hold the same image, so remove one of the copies")
        if not is_ordered:
            raise InputError(f"a frame is duplicated: {names} have the same position and time, so remove one of them")


def is_shuttle(stamps: Sequence[np.ndarray], timed: bool) -> bool:
    """Whether the positions fall into two slabs at different times, even if images are missing."""
    passes = min(map(len, stamps))
    if not timed or passes < 2 or len(stamps) < 2:
        return False
    # Slices may each have their own time. Then a shuttle shows as one jump along the stack.
    times = np.array([np.sort(values)[:passes] for values in stamps])
    jumps = np.abs(np.diff(times, axis=0)).min(axis=1)
    same_passes = len({len(values) for values in stamps}) == 1
    interval = np.median(np.diff(times))
    return bool(same_passes and 0.25 * interval < jumps.max() < 0.95 * interval and jumps.max() > 0.6 * jumps.sum())
