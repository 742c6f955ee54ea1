"""Which calls a patch reaches. The replacements change the result, so that they can be seen."""

import copy
import functools
import inspect
import pickle
import threading

import pytest
import torch
from torch import nn

import exportable
from support import Apply, export

pytestmark = pytest.mark.usefixtures("registry")
X = torch.ones(2)


def scale(x, factor=2, /, *, offset=0):
    return x * factor + offset


alias = functools.partial(scale, offset=1)


class Block(nn.Module):
    def forward(self, x):
        return self.step(x)

    def step(self, x):
        return x + 1


class Inherits(Block):
    pass


class Overrides(Block):
    def forward(self, x):
        return x + 2


class Extends(Block):
    def forward(self, x):
        return super().forward(x) * 2


@torch.jit.script_if_tracing
def scripted(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    return x * factor


def patch_block(**options):
    @exportable.patch(Block.forward, name="test.block", reason="To be seen.", **options)
    def forward(self, x):
        return x + 100


def first(y):
    return float(y[0])


def test_a_method_is_replaced_at_any_depth_and_in_subclasses(exporter):
    patch_block()
    model = nn.Sequential(nn.Sequential(Block(), Inherits()), Overrides(), Extends()).eval()
    graph = export(model, [X], exporter, diagnose=False)
    assert first(graph(X)[0]) == (1 + 100 + 100 + 2 + 100) * 2
    assert graph.applied.patches == ["test.block"]
    assert "test.block" in str(graph.applied)
    assert first(model(X)) == (1 + 1 + 1 + 2 + 1) * 2


def test_a_function_is_replaced_under_every_alias_with_its_defaults_filled_in():
    @exportable.patch(scale, reason="To be seen.")
    def replacement(x, factor, *, offset):
        return x * factor * 10 + offset

    model = Apply(lambda x: scale(x) + alias(x, 3))
    signature = inspect.signature(scale)
    with exportable.patched(model):
        assert first(model(X)) == 20 + 31
        assert first(scale(X)) == 2  # not called by the model
        assert inspect.signature(scale) == signature
        assert inspect.getsource(scale).startswith("def scale")


def test_a_helper_that_is_scripted_when_traced_is_replaced(exporter):
    @exportable.patch(scripted, reason="To be seen.")
    def replacement(x, factor):
        return x * factor * 10

    graph = export(Apply(lambda x: scripted(x)), [X], exporter, diagnose=False)
    assert first(graph(X)[0]) == 20


def test_a_patch_may_decline_or_call_the_original():
    @exportable.patch(scale, reason="To be seen.")
    def replacement(x, factor, *, offset):
        return NotImplemented if factor == 3 else -exportable.original(scale)(x, factor)

    model = Apply(lambda x: torch.cat([scale(x, 3), scale(x, 4)]))
    with exportable.patched(model):
        assert model(X).tolist() == [3, 3, -4, -4]


def test_an_operator_is_replaced_and_masked_inside_its_own_patch(exporter):
    @exportable.patch(torch.sin, torch.Tensor.sin, name="test.sin", reason="To be seen.")
    def sin(x):
        return torch.sin(x) + torch.cos(x)

    @exportable.patch(torch.cos, name="test.cos", reason="To be seen.")
    def cos(x):
        return x * 0 + 5

    graph = export(Apply(lambda x: torch.sin(x) + x.sin()), [X], exporter, diagnose=False)
    assert first(graph(X * 0)[0]) == 10
    assert first(torch.sin(X * 0)) == 0


def test_patches_apply_in_the_strict_retry():
    class NeedsStrict(Block):
        def forward(self, x):
            if not torch.compiler.is_dynamo_compiling():
                raise RuntimeError("only the strict retry gets past this")
            return super().forward(x).cos()

    patch_block()
    exportable.patch(torch.Tensor.cos, name="test.cos", reason="To be seen.")(lambda x: -x)
    graph = export(NeedsStrict().eval(), [X], "dynamo", diagnose=False, source_fixes=False)
    assert first(graph(X)[0]) == -101


@pytest.mark.parametrize("strict", [False, True])
def test_patches_apply_under_torch_export(strict):
    patch_block()
    model = nn.Sequential(Block()).eval()
    with exportable.patched(model):
        program = torch.export.export(model, (X,), strict=strict)
    assert first(program.module()(X)) == 101


def test_other_models_threads_and_copies_keep_their_behaviour():
    patch_block()
    model, other, seen = Block(), Block(), []
    with exportable.patched(model):
        thread = threading.Thread(target=lambda: seen.append(first(model(X))))
        thread.start()
        thread.join()
        assert (first(model(X)), first(other(X)), seen) == (101, 2, [2])
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert [first(each(X)) for each in copies] == [2, 2]


def test_exporting_another_model_is_noted():
    patch_block()
    with exportable.patched(Block()) as applied:
        graph = export(Block().eval(), [X], "tracer", patch=False)
    assert first(graph(X)[0]) == 2
    assert [finding.code for finding in applied.findings] == ["other-model"]


@pytest.mark.parametrize("exported", [lambda m: m[0], lambda m: nn.Sequential(m).eval()])
def test_a_part_of_the_model_or_a_wrapper_around_it_is_patched(exported):
    patch_block()
    model = nn.Sequential(Block()).eval()
    with exportable.patched(model, diagnose=False):
        graph = export(exported(model), [X], "tracer", patch=False)
    assert first(graph(X)[0]) == 101


def test_the_innermost_block_wins_and_the_outer_one_goes_on():
    patch_block()
    model, other = Block(), Block()
    with exportable.patched(model):
        with exportable.patched(model, skip="test.block"), exportable.patched(other):
            assert (first(model(X)), first(other(X))) == (2, 101)
        assert (first(model(X)), first(other(X))) == (101, 2)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_everything_is_restored_after_an_exception_in_forward(error):
    def interrupted(x):
        raise error

    patch_block()
    exportable.patch(torch.cos, name="test.cos", reason="To be seen.")(lambda x: -x)
    model = nn.Sequential(Block(), Apply(interrupted)).eval()
    functions = [Block.forward, nn.Sequential.forward]
    before = [function.__code__ for function in functions]
    with pytest.raises(error):
        export(model, [X], "tracer")
    assert all(f.__code__ is code for f, code in zip(functions, before, strict=True))
    assert first(torch.cos(X * 0)) == 1
    assert not torch.overrides.has_torch_function((X,))
    assert exportable.current_export() == exportable.ExportCall()
    assert torch.is_grad_enabled()


def test_a_failed_entry_leaves_nothing_behind():
    patch_block(upstream="0" * 12)
    before = Block.forward.__code__
    with pytest.raises(exportable.ExportError), exportable.patched(Block(), strict=True):
        pass
    assert Block.forward.__code__ is before


def test_a_module_that_overrides_an_inlined_method_is_left_alone():
    class OwnStep(Block):
        def step(self, x):
            return x + 5

    patch_block(inlines="Block.step")
    model = nn.Sequential(Block(), OwnStep())
    with exportable.patched(model) as applied:
        assert first(model(X)) == 1 + 100 + 5
    assert [finding.code for finding in applied.findings] == ["patch-overridden"]


def test_when_sees_the_export_call(exporter):
    calls = []
    patch_block(when=lambda call: calls.append(call) or call.exporter == "tracer")
    graph = export(Block().eval(), [X], exporter, {0: "n"}, opset=18, target="cpu", diagnose=False)
    assert first(graph(X)[0]) == (101 if exporter == "tracer" else 2)
    assert set(calls) == {exportable.ExportCall(exporter, 18, "cpu", True, True)}
