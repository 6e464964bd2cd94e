import pytest
from scipy import stats

from stillscan.hrpqct.evaluation.scoring import OVERLAP, QUALITY
from stillscan.hrpqct.evaluation.tables import summarise
from stillscan.hrpqct.morphometry.indices import UNITS


def row(subject, method, quality, error, *, data="source", site="radius"):
    scores = dict.fromkeys((*QUALITY, *OVERLAP), quality)
    measures = dict.fromkeys(UNITS, 1 + error) | {f"reference {name}": 1 for name in UNITS}
    return {"data": data, "site": site, "subject": subject, "method": method, **scores, **measures}


SCORES = [
    *(row("a", "uncorrected", quality, 0.2) for quality in (19, 20, 21)),
    row("b", "uncorrected", 24, -0.6),
    *(row("a", "radius", 30, 0.05) for _ in range(3)),
    row("b", "radius", 36, 0.03),
    row("c", "uncorrected", 100, 0, data="target"),
    row("c", "radius", 5, 9, data="target"),
]


@pytest.fixture(scope="module")
def tables():
    return summarise(SCORES, ["radius"])


def test_a_subject_counts_once_however_many_scans_it_has(tables):
    first = tables["image_quality"][0]
    assert (first["subjects"], first["psnr_db"], first["psnr_db_sd"]) == pytest.approx((2, 22, 8**0.5))
    assert tables["anova"][0]["p"] == pytest.approx(stats.ttest_ind([20, 24], [30, 36]).pvalue, rel=1e-3)


def test_the_error_cut_comes_from_source_data_alone(tables):
    before, after = (each for each in tables["agreement"] if each["measure"] == "Ct.Th")
    assert (before["bias"], before["mean_absolute_error"], after["error_cut_pct"]) == pytest.approx((-0.2, 0.4, 90))


def test_the_cross_site_table_keeps_the_uncorrected_row_and_labels_target_data(tables):
    found = [(each["trained_on"], each["tested_on"], each["psnr_db"]) for each in tables["cross_site"]]
    assert found[:2] == [("uncorrected", "radius", 22), ("radius", "radius", 33)]
    assert tables["cross_site"][-1]["shows"] == "fidelity, not correction"
