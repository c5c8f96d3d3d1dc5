import torch

import feedline as fl


def test_a_generator_that_the_function_holds_is_seeded_for_each_element():
    generator = torch.Generator()
    ds = fl.Dataset.range(20).map(lambda x: torch.rand((), generator=generator))
    draws = list(ds.iterate())
    assert len(set(draws)) == 20
    assert list(ds.iterate()) == draws != list(ds.iterate(epoch=1))
