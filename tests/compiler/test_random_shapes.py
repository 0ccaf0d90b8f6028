"""Random chains of shape ops with free axes: every symbolic size and every answer must be right."""

import pytest
from support.lowering import check
from support.random_chains import chain
from support.random_graphs import seeds


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("seed", seeds(20))
def test_a_random_chain(seed, masks):
    example = chain(seed, masks)
    planned = check(example.function, *example.inputs)
    assert planned.groups
    assert not any("bug" in node.reason for node in planned.outside)
