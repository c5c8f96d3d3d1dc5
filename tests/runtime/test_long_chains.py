"""Pipelines that a loop has built, with more steps than Python's stack has room for."""

import feedline as fl


def chained(step, count):
    ds = fl.Dataset.range(300)
    for _ in range(count):
        ds = step(ds)
    return ds


def test_a_whole_shuffle_reads_through_many_steps():
    ds = chained(lambda ds: ds.skip(1), 250)
    assert sorted(ds.shuffle()) == list(range(250, 300))
    assert ds[3] == 253


def test_datasets_may_be_arguments_of_each_other_to_any_depth():
    ds = chained(lambda ds: fl.Dataset.zip((ds,)).map(lambda x: x + 1), 125)
    assert list(ds.take(3)) == [125, 126, 127]


def test_each_cache_in_a_chain_is_asked_once_whether_it_has_random_access():
    assert chained(lambda ds: ds.cache().skip(1), 40)[0] == 40
