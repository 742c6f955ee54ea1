import math

from support import SEQUENCE, Apply, assert_exports


def test_the_root_of_a_size():
    model = Apply(lambda x: x / math.sqrt(x.shape[1]))
    assert_exports(model, (2, 5), "dynamo", SEQUENCE, [(3, 11)], source_fixes=False)
