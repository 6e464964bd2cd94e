"""Summaries of the scores. A subject's scans at one site are averaged first, so each subject counts once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from stillscan.hrpqct.evaluation.cases import SOURCE
from stillscan.hrpqct.evaluation.methods import UNCORRECTED
from stillscan.hrpqct.evaluation.scoring import OVERLAP, QUALITY
from stillscan.hrpqct.morphometry.indices import UNITS
from stillscan.statistics import agreement, anova

Row = dict[str, Any]
Table = list[Row]

TABLES = ("scores", "image_quality", "cortex", "agreement", "anova", "cross_site", "failures")
ALL_SITES = "all sites"
SIGNIFICANCE = 0.01
MEANING = {"source": "correction: simulated motion, against the truth", "target": "fidelity, not correction"}


def grouped(rows: Sequence[Row], *columns: str) -> Iterator[tuple[Row, Table]]:
    """Each combination of the columns' values in order of appearance, and its rows."""
    groups: dict[tuple[Any, ...], Table] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return ((dict(zip(columns, key, strict=True)), group) for key, group in groups.items())


def by_subject(rows: Sequence[Row], column: str) -> np.ndarray:
    """One value for each subject and site: the mean of its scans."""
    return np.array([np.mean([row[column] for row in scans]) for _, scans in grouped(rows, "site", "subject")])


def _spread(rows: Table, columns: Sequence[str]) -> Row:
    summary: Row = {"subjects": len(by_subject(rows, columns[0]))}
    for column in columns:
        values = by_subject(rows, column)
        values = values[np.isfinite(values)]
        summary[column] = values.mean() if values.size else math.nan
        summary[f"{column}_sd"] = values.std(ddof=1) if values.size > 1 else math.nan
    return summary


def _agreement(source: Table) -> Table:
    """Each measure against the truth. The last rows pool the sites, with a subject counted once at each."""
    sites = [(key["site"], rows) for key, rows in grouped(source, "site")]
    table = []
    for site, rows in [*sites, (ALL_SITES, source)] if len(sites) > 1 else sites:
        for measure in UNITS:
            found = {
                key["method"]: agreement(by_subject(own, measure), by_subject(own, f"reference {measure}"))
                for key, own in grouped(rows, "method")
            }
            before = found[UNCORRECTED].mean_absolute_error
            for method, result in found.items():
                cut = 100 * (1 - result.mean_absolute_error / before) if before else math.nan
                table.append(
                    {"site": site, "measure": measure, "method": method, **asdict(result), "error_cut_pct": cut}
                )
    return table


def _anova(source: Table) -> Table:
    table = []
    for site, rows in grouped(source, "site"):
        for metric in QUALITY:
            found = anova({key["method"]: by_subject(own, metric) for key, own in grouped(rows, "method")})
            for pair in found.contrasts:
                test = {"anova_f": found.f, "anova_p": found.p, **asdict(pair)}
                significant = None if math.isnan(pair.p) else pair.p <= SIGNIFICANCE
                table.append({**site, "metric": metric, **test, "significant": significant})
    return table


def summarise(scores: Table, site_models: Sequence[str]) -> dict[str, Table]:
    """Every table that the scores give. ``site_models`` are the methods that are named for the site they trained on."""
    quality = [
        {**key, **_spread(rows, QUALITY), "shows": MEANING[key["data"]]}
        for key, rows in grouped(scores, "data", "site", "method")
    ]
    source = [row for row in scores if row["data"] == SOURCE]
    measured = [row for row in source if OVERLAP[0] in row]
    crossed = [row for row in quality if site_models and row["method"] in (UNCORRECTED, *site_models)]
    renamed = {"method": "trained_on", "site": "tested_on"}
    tables = {
        "scores": scores,
        "image_quality": quality,
        "cortex": [{**key, **_spread(rows, OVERLAP)} for key, rows in grouped(measured, "site", "method")],
        "agreement": _agreement(measured),
        "anova": _anova(source),
        "cross_site": [{renamed.get(column, column): value for column, value in row.items()} for row in crossed],
    }
    return {name: table for name, table in tables.items() if table}
