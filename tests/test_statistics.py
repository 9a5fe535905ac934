import numpy as np
import pytest

from tvmbench.accuracy import relative_error
from tvmbench.bench import statistics


def rounds(scale, seed):
    drift = np.linspace(1, 1.5, 10)[:, None]
    return (scale * drift * np.random.default_rng(seed).normal(1, 0.02, (10, 20))).tolist()


def test_a_real_difference_shows_through_drift():
    ratio = statistics.ratio(rounds(1.1, 0), rounds(1, 1))
    assert 1 < ratio.low < ratio.value < ratio.high
    assert ratio.value == pytest.approx(1.1, abs=0.02)
    assert not ratio.is_tie


def test_equal_engines_tie():
    ties = [statistics.ratio(rounds(1, seed), rounds(1, seed + 50)).is_tie for seed in range(10)]
    assert sum(ties) >= 9


def test_a_steady_difference_of_one_percent_may_be_the_processes_own():
    steady = np.full((10, 20), 1.0)
    assert statistics.ratio(1.01 * steady, steady).is_tie
    assert not statistics.ratio(1.03 * steady, steady).is_tie


def test_too_few_rounds_give_no_interval():
    assert statistics.ratio([[4.0]], [[2.0]]) == statistics.Ratio(value=2)


def test_spread_ignores_an_outlier():
    assert statistics.spread([9, 9, 10, 11, 500]) == pytest.approx(0.1)


def test_noise_is_a_wide_spread_or_a_stall():
    assert not statistics.is_noisy([10, 10.2, 9.9, 10.1, 11])
    assert statistics.is_noisy([8, 9, 10, 11, 12])
    assert statistics.is_noisy([10, 10, 10, 10, 30])


def test_throughput_counts_the_window_that_the_streams_share():
    together = np.array([[(0, 1), (1, 2)], [(0, 1), (1, 2)]])
    in_turn = np.array([[(0, 1), (1, 2)], [(2, 3), (3, 4)]])
    assert statistics.calls_a_second([together, together + 60]) == 2
    assert statistics.calls_a_second([in_turn]) == 1


@pytest.mark.parametrize(
    ("outputs", "references", "error"),
    [
        ([[3, 4.5]], [[3, 4]], 0.1),
        ([[1e6], [2]], [[1e6], [1]], 1),
        ([[0, 0]], [[0, 0]], 0),
        ([[np.nan, 1]], [[1, 1]], np.inf),
        ([[1, 1]], [[np.nan, 1]], np.inf),
        ([[-np.inf, 1]], [[-np.inf, 1]], 0),
        ([[[1, 1]]], [[1, 1]], np.inf),
        ([[1]], [[1], [1]], np.inf),
    ],
)
def test_relative_error(outputs, references, error):
    arrays = [list(map(np.array, side)) for side in (outputs, references)]
    assert relative_error(*arrays) == pytest.approx(error)
