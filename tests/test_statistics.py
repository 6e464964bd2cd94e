import math

import pytest

from stillscan.statistics import agreement, anova, pearson


def test_agreement_by_hand():
    found = agreement([2, 4, 6, math.nan], [1, 2, 3, 4])
    assert (found.subjects, found.bias, found.mean_absolute_error) == (3, 2, 2)
    assert found.pearson_r == pytest.approx(1)
    assert (found.lower_limit, found.upper_limit) == pytest.approx((0.04, 3.96))


def test_anova_of_two_unequal_groups_is_students_t_test():
    # Pooled variance 4/3, so t = -4 / sqrt(4/3 * (1/3 + 1/2)) on 3 degrees of freedom, whose CDF has a closed form.
    t = 4 / math.sqrt(10 / 9)
    p = 1 - 2 / math.pi * (math.atan(t / math.sqrt(3)) + t / math.sqrt(3) / (1 + t**2 / 3))
    found = anova({"a": [1, 2, 3], "b": [5, 7]})
    (contrast,) = found.contrasts
    assert (found.f, found.p) == pytest.approx((t**2, p))
    assert (contrast.first, contrast.second, contrast.difference) == ("a", "b", -4)
    assert contrast.p == pytest.approx(p, rel=1e-4)


def test_tukey_meets_the_printed_critical_value():
    # q(0.05; 3 groups, 6 degrees of freedom) is 4.339; each group has variance 1.
    gap = 4.339 / math.sqrt(3)
    found = anova({"a": [-1, 0, 1], "b": [gap - 1, gap, gap + 1], "c": [-1, 0, 1]})
    assert [contrast.p for contrast in found.contrasts] == pytest.approx([0.05, 1, 0.05], abs=1e-3)


def test_what_the_data_cannot_give_is_nan():
    assert math.isnan(pearson([1, 2], [3, 5]))
    assert math.isnan(pearson([1, 1, 1], [3, 5, 6]))
    assert math.isnan(agreement([1], [2]).upper_limit)
    assert agreement([math.nan], [2]).subjects == 0
    one_subject = anova({"a": [1], "b": [3]})
    assert math.isnan(one_subject.p)
    assert one_subject.contrasts[0].difference == -2
