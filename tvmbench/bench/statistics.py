"""Ratios between engines with their uncertainty, noise, and throughput."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_CONFIDENCE = 0.95
_FEWEST_ROUNDS = 4  # for an interval
# Two processes of one engine differ by so much for as long as they live, with where their memory
# lies. No resampling of one pair shows that.
_BETWEEN_PROCESSES = 1.02
_NOISY_SPREAD, _NOISY_MEAN = 0.05, 1.1


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def is_tie(self) -> bool:
        return self.low is not None and self.high is not None and self.low <= 1 <= self.high


def ratio(slow: Sequence[Sequence[float]], fast: Sequence[Sequence[float]]) -> Ratio:
    """The ratio of two engines' medians, from their samples in the same rounds.

    Samples within a round share the machine's state, so the bootstrap draws whole rounds.
    """

    def of_medians(rounds: Sequence[int]) -> float:
        top, bottom = (np.concatenate([side[i] for i in rounds]) for side in (slow, fast))
        return float(np.median(top) / np.median(bottom))

    every_round = list(range(len(slow)))
    if len(every_round) < _FEWEST_ROUNDS:
        return Ratio(value=of_medians(every_round))
    from scipy.stats import bootstrap, norm, t

    # On few rounds a percentile interval is too narrow, so it is expanded as Student's is.
    count = len(every_round)
    reach = (count / (count - 1)) ** 0.5 * t.ppf((1 + _CONFIDENCE) / 2, count - 1)
    low, high = bootstrap(
        [every_round],
        of_medians,
        n_resamples=999,
        vectorized=False,
        confidence_level=2 * norm.cdf(reach) - 1,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Ratio(
        value=of_medians(every_round), low=low / _BETWEEN_PROCESSES, high=high * _BETWEEN_PROCESSES
    )


def spread(samples: Sequence[float]) -> float:
    """Half the interquartile range, as a fraction of the median."""
    low, middle, high = np.percentile(samples, [25, 50, 75])
    return float((high - low) / 2 / middle)


def is_noisy(samples: Sequence[float]) -> bool:
    """Whether they are widely spread, or some were held up for long enough to move the mean."""
    stalled = np.mean(samples) > _NOISY_MEAN * np.median(samples)
    return bool(stalled or spread(samples) > _NOISY_SPREAD)


def calls_a_second(rounds: Sequence[np.ndarray]) -> float:
    """Over all streams, in the median round. A round has the start and the end of each call.

    Its window opens as the first stream starts, and closes as the last one ends.
    """
    return float(np.median([spans[..., 0].size / np.ptp(spans) for spans in rounds]))
