"""The exact null distribution of k-SemStamp's count."""

from functools import reduce

import numpy as np

from hfwm.arrays import Floats


def subset_sum_pmf(counts: list[int], size: int) -> Floats:
    """The chances of 0, 1, 2, ... as the sum of `size` of the counts, picked at random."""
    # ways[k, s] is the number of ways to pick k of the counts so far with the sum s.
    ways = np.zeros((size + 1, sum(counts) + 1))
    ways[0, 0] = 1
    for count in counts:
        ways[1:, count:] += ways[:-1, : ways.shape[1] - count]
    return np.trim_zeros(ways[size], "b") / ways[size].sum()


def table_sum_pmf(table: list[list[int]], size: int) -> Floats:
    """The same for the total over a table, where each row makes its own pick."""
    return reduce(np.convolve, (subset_sum_pmf(row, size) for row in table if any(row)), np.ones(1))
