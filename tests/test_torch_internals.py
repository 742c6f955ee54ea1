"""Each private torch API that the project uses, and that it uses no others."""

import ast
import collections
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import exportable
from exportable import torch_internals as internals


def test_trees():
    tree = {"a": [1, (2,)], "b": 3}
    leaves, structure = internals.tree_flatten(tree)
    assert leaves == internals.tree_leaves(tree) == [1, 2, 3]
    assert internals.tree_unflatten([2, 4, 6], structure) == internals.tree_map(
        lambda n: 2 * n, tree
    )
    path, leaf = internals.tree_flatten_with_path(tree)[0][0]
    assert (path[0].key, path[1].idx, leaf) == ("a", 0, 1)


def test_uncompiled():
    module = nn.Sequential(nn.ReLU())
    assert internals.uncompiled(torch.compile(module)) is internals.uncompiled(module) is module


def test_has_forward_hooks():
    module = nn.ReLU()
    for register in (module.register_forward_hook, module.register_forward_pre_hook):
        assert not internals.has_forward_hooks(module)
        with register(print):
            assert internals.has_forward_hooks(module)


def test_is_scripted_when_traced():
    assert internals.is_scripted_when_traced(torch.jit.script_if_tracing(test_trees))
    assert not internals.is_scripted_when_traced(test_trees)


def test_symbols_and_guards():
    seen, guards = {}, []

    class Branches(nn.Module):
        def forward(self, x):
            size = x.shape[0]
            seen.update(fake=internals.is_fake(x), example=internals.example_of(size))
            seen.update(symbol=internals.symbol_of(size), context=internals.has_tracing_context())
            with internals.guards_reported(size, guards.append):
                return x + 1 if size > 4 else x

    x = torch.ones(6)
    torch.export.export(Branches(), (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert (seen["fake"], internals.is_fake(x), seen["example"]) == (True, False, 6)
    assert seen["context"] and not internals.has_tracing_context()
    assert [[bool(guard.subs({seen["symbol"]: n})) for n in (4, 5)] for guard in guards] == [
        [False, True]
    ]


def test_no_other_module_names_a_private_part_of_torch():
    private = re.compile(r"torch(\.\w+)*\.(_[A-Za-z]|experimental)")
    root = Path(exportable.__file__).parent
    files = {*root.rglob("*.py"), *(root / "patches").rglob("*.py")} - {Path(internals.__file__)}
    offenders = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            else:
                names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
            offenders |= {f"{file.name}: {name}" for name in names if private.match(name)}
    assert len(files) > 50
    assert not offenders


def test_what_is_known_about_a_symbolic_size():
    seen = {}

    class Counts(nn.Module):
        def forward(self, x):
            found = x.nonzero()
            count = found.shape[0]
            seen["before"] = internals.surely(count >= 3)
            internals.assume(count >= 3)
            seen["after"] = internals.surely(count >= 3)
            expression, _, examples = internals.symbolic_parts(2 * x.shape[0])
            seen["example"] = expression.subs(examples)
            with internals.on_real_tensors():
                seen["real"] = torch.ones(2).sum().item()
            return found

    torch.export.export(Counts(), (torch.ones(6),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert seen == {"before": False, "after": True, "example": 12, "real": 2.0}


def test_hiding_from_the_tracer_and_rebinding():
    def function(x):
        y = x.relu()
        assert internals.traced_value(y).node().kind() == "aten::relu"
        with internals.paused():
            assert not torch.jit.is_tracing()
        with internals.untraced():
            assert type(x.shape[0]) is int
        internals.rebind(y, x * 3)
        return y + 1

    traced = torch.jit.trace(function, torch.ones(1), check_trace=False)
    assert traced(torch.tensor([-2.0])).item() == -5


def test_what_torchscript_compiles_in_place_of_a_function():
    def scripted(x: torch.Tensor):
        return smaller(x.shape[0], 2), twice(2), twice(0.25)

    assert torch.jit.script(scripted)(torch.ones(3)) == (2, 4, 0.5)


@internals.scripted_as("prim::min")
def smaller(*values):
    raise NotImplementedError


@internals.script_overload
def twice(n: int) -> int: ...
@internals.script_overload
def twice(n: float) -> float: ...  # noqa: F811
def twice(n):  # noqa: F811
    return n + n


def test_without_subclasses():
    class Marked(torch.Tensor):
        pass

    x = torch.ones(1).as_subclass(Marked)
    with internals.without_subclasses():
        assert type(x + 1) is torch.Tensor
    assert type(x + 1) is Marked


def test_views_and_writes():
    x = torch.ones(4)
    assert internals.shares_memory(x, x[2:]) and not internals.shares_memory(x, x.clone())
    before = internals.write_count(x)
    x[2:].zero_()
    assert internals.write_count(x) != before


def test_copy_versions():
    source, plain = nn.BatchNorm1d(1).state_dict(), collections.OrderedDict()
    internals.copy_versions(source, plain)
    assert plain._metadata[""]["version"] == 2


def test_drawing_from():
    def draw():
        return torch.rand(2), torch.randperm(9), nn.functional.dropout(torch.ones(9))

    generator, before = torch.Generator().manual_seed(3), torch.get_rng_state()
    with internals.drawing_from(lambda device: generator):
        ours = draw()
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(3)
    assert all(map(torch.equal, ours, draw()))


def test_own_tensors():
    norm = nn.BatchNorm1d(2)
    assert internals.own_tensors(norm).keys() == norm.state_dict().keys()
    assert internals.own_tensors(norm)["weight"] is norm.weight
    assert not internals.own_tensors(nn.Sequential(norm))


def test_trace_only():
    seen, layer = [], nn.Linear(2, 2)
    layer.register_forward_pre_hook(lambda _, args: seen.append(type(args[0].shape[0])))
    internals.trace_only(layer, (torch.ones(1, 2),))
    assert seen == [torch.Tensor]


def test_the_tracers_graph_knows_the_lines_that_made_its_nodes():
    graph, *_ = internals.tracers_graph_builder()(nn.ReLU(), (torch.ones(1),))
    (node,) = graph.nodes()
    assert internals.is_tracers_node(node) and not internals.is_tracers_node(graph)
    assert f"{__file__}(" in node.sourceRange()


def test_what_the_tracer_translates_is_known_before_its_first_export():
    code = "import exportable.torch_internals as t; print(t.tracer_translates('aten::tril', 14))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"


def test_what_the_tracer_translates():
    assert [internals.tracer_translates("aten::tril", opset) for opset in (13, 14)] == [False, True]
    assert [internals.returns_tensors(n) for n in ("abs", "numel", "nope")] == [True, False, False]


def test_decompositions():
    def steps(function, keep):
        graph = internals.decomposed(function, [torch.ones(1)], [[3, 4]], keep)
        return graph and {str(node.target) for node in graph.graph.nodes}

    assert "aten.sinc.default" in steps(torch.sinc, lambda name: True)
    assert "aten.sin.default" in steps(torch.sinc, lambda name: name != "aten::sinc")
    assert steps(lambda x: x.reshape(int(x.shape[0]), -1), lambda name: True) is None


def test_own_buffers():
    norm = nn.BatchNorm1d(2, track_running_stats=False)
    internals.own_buffers(norm)["running_mean"] = mean = torch.ones(2)
    assert norm.running_mean is mean and internals.own_buffers(norm)["running_var"] is None


def test_a_trace_goes_on_after_an_operator_has_raised_and_its_nodes_can_be_run():
    class Model(nn.Module):
        def forward(self, x):
            with pytest.raises(RuntimeError), internals.trace_kept():
                x.topk(9)
            y = x + 1
            node = internals.traced_value(y).node()
            with internals.untraced():
                assert internals.run_node(node, [torch.tensor(2), torch.tensor(3), 1]) == 5
            return y

    trace = torch.jit.trace(nn.Sequential(Model()), torch.ones(3), check_trace=False)
    assert trace(torch.ones(2)).tolist() == [2, 2]


def test_symbols_sizes_and_questions_that_only_a_run_can_answer():
    class Model(nn.Module):
        def forward(self, x):
            size, known = x.shape[0], internals.symbols_so_far(x)
            count = x.nonzero().shape[0]
            assert internals.symbols_so_far(x) - known == {internals.symbol_of(count)}
            with pytest.raises(Exception) as caught:
                bool(count > 3)
            assert internals.is_undecidable(caught.value)
            assert not internals.is_undecidable(ValueError())
            assert internals.surely(
                internals.size_for(2 * internals.symbol_of(size), size) == 2 * size
            )
            assert internals.size_for(internals.symbol_of(torch.sym_min(size, 9)), size) is None
            return x

    torch.export.export(Model(), (torch.ones(4),), dynamic_shapes=({0: torch.export.Dim.AUTO},))


def test_an_index_that_was_out_of_range_is_not_used_again():
    def function(x):
        with pytest.raises(IndexError), internals.trace_kept():
            x[x.shape[0]]
        return x[0]

    trace = torch.jit.trace(function, torch.arange(3.0), check_trace=False)
    assert trace(torch.arange(5.0, 9.0)) == 5
