"""Shuffling, sampling and splitting. Every draw is seeded, so the statistics never flake."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import feedline as fl
from feedline import Dataset

SIGNIFICANCE = 1e-3


def orders(dataset, size, passes):
    """A row for each pass."""
    return next(iter(dataset.repeat(passes).batch(size * passes))).reshape(passes, size)


def whole(dataset, **arguments):
    return np.concatenate(list(dataset.batch(1 << 16).iterate(**arguments)))


def tfdata_shuffle(size, buffer_size, rng):
    buffer, order = list(range(buffer_size)), []
    for number, slot in enumerate(rng.integers(buffer_size, size=size - buffer_size), buffer_size):
        order.append(buffer[slot])
        buffer[slot] = number
    return np.array(order + list(rng.permutation(buffer)))


@pytest.mark.parametrize("buffer_size", [None, 4, 100])
def test_a_covering_shuffle_gives_every_permutation_equally_often(buffer_size):
    counts = Counter(map(tuple, orders(Dataset.range(4).shuffle(buffer_size), 4, 720)))
    assert counts.keys() == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(counts.values())).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("covering_buffer", [False, True])
@pytest.mark.parametrize("size", [65_537, 1 << 17, 200_003])
def test_a_large_shuffle_is_a_permutation_without_a_pattern(size, covering_buffer):
    order = whole(Dataset.range(size).shuffle(size if covering_buffer else None))
    positions = np.arange(size)
    assert np.array_equal(np.sort(order), positions)
    pairs = [
        (positions * 32 // size, order * 32 // size),
        (positions % 32, order % 32),
        (order[:-1] * 32 // size, order[1:] * 32 // size),
        (order[:-1] % 32, order[1:] % 32),
    ]
    for a, b in pairs:
        table = np.bincount(a * 32 + b).reshape(32, 32)
        assert SIGNIFICANCE / 10 < stats.chi2_contingency(table).pvalue < 1 - SIGNIFICANCE / 10


def test_each_place_of_a_large_shuffle_is_uniform_over_seeds():
    size = 70_000
    ends = np.array([Dataset.range(size).shuffle(seed=seed)[[0, 1, -1]] for seed in range(300)])
    for values in (*ends.T, (ends[:, 1] - ends[:, 0]) % size):
        assert stats.kstest(values / size, "uniform").pvalue > SIGNIFICANCE


def test_a_buffer_mixes_as_well_as_tfdatas():
    size, buffer_size = 20_000, 200
    ours = whole(Dataset.range(size).shuffle(buffer_size))
    theirs = tfdata_shuffle(size, buffer_size, np.random.default_rng(0))
    for measure in (lambda order: order - np.arange(size), np.diff):
        assert stats.ks_2samp(measure(ours)[::5], measure(theirs)[::5]).pvalue > SIGNIFICANCE
        assert np.abs(measure(ours)).mean() > 0.97 * np.abs(measure(theirs)).mean()


def test_a_billion_numbers_are_shuffled_without_holding_them(small_budget):
    shuffled = Dataset.range(10**9).shuffle()
    first = next(iter(shuffled.batch(2000)))
    assert len(set(first.tolist())) == 2000
    assert stats.kstest(first / 10**9, "uniform").pvalue > SIGNIFICANCE
    assert shuffled[[0, 1999]] == [first[0], first[1999]]


def test_a_whole_shuffle_is_the_same_with_and_without_random_access():
    numbers = Dataset.range(500)
    assert list(numbers.shuffle()) == list(numbers.filter(lambda x: x >= 0).shuffle())


@pytest.mark.parametrize("buffer_size", [None, 10])
def test_each_loop_is_the_next_epoch(buffer_size):
    shuffled = Dataset.range(50).shuffle(buffer_size)
    first, second = list(shuffled), list(shuffled)
    assert first != second
    assert [list(shuffled.iterate(epoch=epoch)) for epoch in (0, 1)] == [first, second]
    assert list(shuffled.with_options(seed=1)) != first

    fixed = Dataset.range(50).shuffle(buffer_size, reshuffle_each_iteration=False)
    assert list(fixed.repeat(2)) == list(fixed) + list(fixed) == 2 * list(fixed)


def test_shuffles_agree_only_under_one_seed():
    numbers = Dataset.range(50)
    assert all(a == b for a, b in Dataset.zip([numbers.shuffle(seed=3), numbers.shuffle(seed=3)]))
    assert any(a != b for a, b in Dataset.zip([numbers.shuffle(), numbers.shuffle()]))


def test_equal_inputs_get_different_draws_whatever_the_workers():
    def draws(workers, epoch=0):
        noisy = Dataset.from_tensors(0).repeat(1000).map(lambda x: x + fl.random.uniform(), workers)
        return whole(noisy, epoch=epoch).tolist()

    assert draws(1) == draws(4)
    assert len({*draws(1), *draws(1, epoch=1)}) == 2000


def test_sampling_follows_the_weights():
    sources = [Dataset.from_tensors(n).repeat() for n in range(3)]
    drawn = whole(Dataset.sample_from_datasets(sources, [1, 3, 6]).take(20_000))
    assert stats.chisquare(np.bincount(drawn), [2000, 6000, 12_000]).pvalue > SIGNIFICANCE


SPLIT_INPUTS = {
    "counted": Dataset.range(1000),
    "uncounted": Dataset.range(1000).filter(lambda x: x >= 0),
    "shuffled": Dataset.range(1000).shuffle(50),
    "sampled": Dataset.sample_from_datasets([Dataset.range(500), Dataset.range(500, 1000)]),
}


@pytest.mark.parametrize("source", SPLIT_INPUTS)
def test_parts_are_disjoint_and_complete_in_every_epoch(source):
    parts = SPLIT_INPUTS[source].split([0.7, 0.2, 0.1])
    members = [set(part) for part in parts]
    assert sorted(itertools.chain(*members)) == list(range(1000))
    assert np.allclose(list(map(len, members)), [700, 200, 100], atol=40 * (source == "uncounted"))
    assert [set(part.with_options(seed=4).iterate(epoch=2)) for part in parts] == members
    assert [set(part.repeat(2).shuffle()) for part in parts] == members
    assert sorted(parts[2].concatenate(parts[0]).concatenate(parts[1])) == list(range(1000))


@pytest.mark.parametrize(
    "between",
    [
        lambda ds: ds,
        lambda ds: ds.map(lambda x: x + 1).batch(2),
        lambda ds: Dataset.zip([ds, ds]),
    ],
)
def test_skipping_after_a_shuffle_is_refused_unless_it_is_meant(between):
    with pytest.raises(fl.SpecError, match=r"\(skip\): step 2 \(shuffle\).*split"):
        between(Dataset.range(10).shuffle(5)).skip(2)
    for reshuffle in (True, False):
        shuffled = between(Dataset.range(10).shuffle(5, reshuffle_each_iteration=reshuffle))
        assert len(list(shuffled.skip(2))) == len(shuffled) - 2
