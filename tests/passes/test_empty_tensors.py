from support import SEQUENCE, Apply, assert_exports


def test_the_tracer_reshapes_an_empty_slice():
    def function(x):
        rest = x[:, 3:]
        return rest.reshape(x.shape[0], 2, 2, rest.shape[1])

    assert_exports(Apply(function), (2, 5, 4), "tracer", SEQUENCE, [(3, 2, 4)])


def test_dynamo_joins_last_axes_without_reading_sizes():
    model = Apply(lambda x: x.relu().flatten(2))
    graph = assert_exports(model, (2, 5, 4, 3), "dynamo", SEQUENCE, [(3, 0, 4, 3), (1, 7, 4, 3)])
    assert graph.ops == {"Relu": 1, "Reshape": 1}
