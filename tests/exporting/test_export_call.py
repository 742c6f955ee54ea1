"""What the context does for an export, apart from patches."""

import copy
import functools
import io

import onnx
import pytest
import torch
import torchvision
from torch import nn

import exportable
from support import BATCH, IMAGE, Apply, Graph, assert_exports, export

GRIDS = {}


@functools.lru_cache
def ramp(n):
    return torch.arange(n) / 2


class Caches(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.last = [], None
        self.weight = nn.Parameter(torch.randn(1))

    @functools.cached_property
    def doubled(self):
        return self.weight * 2

    def forward(self, x):
        self.calls.append(x)
        GRIDS["last"] = self.last = x.sum()
        return x * self.doubled + ramp(x.shape[1])


def test_caches_neither_reach_the_graph_nor_keep_anything(exporter):
    ramp.cache_clear()
    ramp(3)
    GRIDS.clear()
    model, info = Caches().eval(), ramp.cache_info()
    graph = export(model, (2, 3), exporter, {1: "n"})
    assert (model.calls, model.last, GRIDS, ramp.cache_info()) == ([], None, {}, info)
    assert "doubled" not in vars(model)
    graph.assert_matches(model, (2, 5))


def test_training_mode_warns_and_flags_and_statistics_stay(exporter):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 3).eval())
    before = copy.deepcopy(model.state_dict())
    with pytest.warns(exportable.ExportWarning, match="training mode"), exportable.patched(model):
        torch.onnx.export(model, (torch.randn(4, 3),), io.BytesIO(), dynamo=exporter == "dynamo")
    assert [module.training for module in model] == [True, True, False]
    torch.testing.assert_close(model.state_dict(), before)


def test_a_model_that_needs_no_patch_gets_the_stock_graph(exporter):
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4).eval()

    def nodes(**options):
        graph = export(model, (2, 3, 32, 32), exporter, IMAGE, **options).proto.graph
        return [(n.op_type, n.input, n.output, n.attribute) for n in graph.node], graph.initializer

    assert nodes() == nodes(patch=False)


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, torch.compile, lambda m: nn.Sequential(nn.DataParallel(m))]
)
def test_training_wrappers_are_seen_through(exporter, wrap):
    inner = nn.Linear(3, 2)
    export(wrap(inner).eval(), (2, 3), exporter, BATCH).assert_matches(inner, (5, 3))


def test_a_dynamic_batch_from_an_example_of_one():
    model = torchvision.models.VisionTransformer(8, 4, 1, 2, 8, 8)
    nn.init.normal_(model.heads.head.weight)
    assert_exports(model, (1, 3, 8, 8), "dynamo", BATCH, [(3, 3, 8, 8)], dims=True)


def test_dynamic_axes_go_to_the_input_that_they_name():
    class Two(nn.Module):
        def forward(self, a, b):
            return a.sum() + b

    others = [[(2, 3), (5, 4)]]
    assert_exports(Two(), [(2, 3), (2, 4)], "dynamo", [None, BATCH], others)


def test_a_size_that_comes_from_values_is_not_taken_for_static():
    from exportable.capture.sizes import shape_of

    def mean_of_positives(x):
        kept = x[x > 0]
        return kept.sum() / shape_of(kept)[0]

    assert_exports(Apply(mean_of_positives), (40,), "tracer", others=[(40,), (40,)])


def test_the_random_generator_is_untouched():
    model, x = nn.Linear(3, 3).eval(), torch.randn(2, 3)
    state = torch.get_rng_state()
    export(model, [x], "tracer", BATCH)
    assert torch.equal(torch.get_rng_state(), state)


def test_keyword_inputs_and_a_returned_program():
    class Scaled(nn.Module):
        def forward(self, x, *, scale):
            return x * scale

    model, shapes = Scaled().eval(), {"x": {0: "n"}, "scale": None}
    with exportable.patched(model, strict=True):
        program = torch.onnx.export(
            model,
            (torch.ones(1, 2),),
            kwargs={"scale": torch.ones(2)},
            input_names=["input0", "input1"],
            dynamic_shapes=shapes,
        )
    onnx.checker.check_model(program.model_proto)
    assert Graph(program.model_proto)(torch.ones(3, 2), torch.ones(2) * 4)[0].sum() == 24


def test_defaults_of_forward_stay_python_values(exporter):
    class Attends(torch.nn.Module):
        def forward(self, x, scale=0.5, is_causal=True):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(x, x, x, is_causal=is_causal) * scale

    graph = assert_exports(Attends(), (1, 2, 5, 4), exporter)
    assert len(graph.proto.graph.input) == 1


def test_a_model_that_holds_a_module_twice_gets_operator_patches(exporter):
    pool = nn.AdaptiveAvgPool2d(3)
    model = nn.Sequential(nn.Conv2d(2, 2, 1), pool, nn.Upsample(scale_factor=2), pool)
    graph = assert_exports(model, (2, 2, 9, 12), exporter, IMAGE, [(1, 2, 7, 10)])
    assert "operators.adaptive_avg_pool2d" in graph.applied.patches
