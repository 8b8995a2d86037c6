"""Verdicts from tables of losses whose answers can be read off."""

import numpy as np
import pytest

from pm_earlystop.core.checks.verdicts import judge


def bowls(best, floor):
    """A row a draw: a parabola, least at its ``best``, at eleven iterates and at their mean."""
    return floor + (np.r_[:11, np.mean(best)] - np.asarray(best)[:, None]) ** 2.0


@pytest.mark.parametrize(("stop", "verdict"), [(1, "early"), (5, "ok"), (9, "late")])
def test_a_stop_is_judged_by_its_side_of_the_least_loss(stop, verdict):
    judgement = judge(bowls([4, 5, 6] * 40, floor=10), stop, 120)
    assert judgement.verdict == verdict
    assert judgement.excess == pytest.approx((stop - 5) ** 2)
    assert judgement.regret == pytest.approx(1 + (stop - 5) ** 2 / (10 + 2 / 3))


def test_the_best_possible_stop_is_ok_though_each_draw_has_a_better_one():
    judgement = judge(bowls([2, 8] * 60, floor=0.01), 5, 120)
    assert judgement.share_poor == 1
    assert (judgement.regret, judgement.verdict) == (1, "ok")


@pytest.mark.parametrize(("nats", "verdict"), [(0.3, "ok"), (1, "early")])
def test_a_stop_that_is_poor_under_few_draws_is_ok_unless_that_costs_much(nats, verdict):
    judgement = judge(nats * bowls([2] * 84 + [10] * 36, floor=1), 2, 120)
    assert judgement.regret > 1.3
    assert (judgement.share_poor, judgement.verdict) == (0.3, verdict)


@pytest.mark.parametrize(("floor", "verdict"), [(4, "ok"), (12, "off_path")])
def test_the_best_stop_is_off_the_path_only_if_it_loses_many_nats(floor, verdict):
    losses = bowls([5] * 120, floor)
    losses[:, -1] = 1
    assert judge(losses, 5, 120)[-2:] == (floor, verdict)


def test_the_regrets_error_is_its_spread_over_repeats():
    rng = np.random.default_rng(0)
    repeats = [judge(bowls(rng.normal(5, 1.5, 400), 5), 2, 400) for _ in range(300)]
    spread = np.std([each.regret for each in repeats])
    assert np.mean([each.regret_mcse for each in repeats]) == pytest.approx(spread, rel=0.2)
