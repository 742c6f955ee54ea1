"""How a program differs from what `fix` makes of it, on disk and in memory."""

import ast
import contextlib
import itertools
import linecache
import re
import sys
import types
import warnings
from pathlib import Path

import torch

import exportable
from exportable import codemod
from exportable.codemod.memory import fix_in_memory

_numbers = itertools.count()


def inputs():
    """One of the first two is the example of a trace. The last is of integers."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(2, 4, 8, 12), (1, 4, 1, 1), (2, 4, 2, 2), (1, 4, 7, 9), (3, 4, 10, 16)]
    floats = [torch.randn(shape, generator=generator) for shape in shapes]
    turned = torch.randn(1, 4, 4, 5, generator=generator).transpose(2, 3)
    return [*floats, torch.zeros(2, 4, 8, 12), turned, (floats[0] * 3).long()]


INPUTS = inputs()


@contextlib.contextmanager
def loaded(source, tree=None):
    """The class `Net`, with source that TorchScript can read."""
    name = f"generated_{next(_numbers)}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path = f"{name}.py"
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    try:
        exec(compile(tree or source, path, "exec"), vars(module))
        yield module.Net
    finally:
        del sys.modules[name], linecache.cache[path]


#: `torch.manual_seed` also seeds every kind of device, which takes most of a millisecond.
seed = torch.default_generator.manual_seed


def built(net):
    seed(0)
    return net().eval()


def described(value, exact=True):
    """All that a caller can tell about a value, in a form that can be compared."""
    if isinstance(value, torch.Tensor):
        layout = [step for step, size in zip(value.stride(), value.shape, strict=True) if size > 1]
        details = (layout * bool(value.numel()), value.requires_grad) if exact else ()
        return value.dtype, tuple(value.shape), details, value.detach().clone()
    if isinstance(value, dict):
        return [(key, described(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [described(item, exact) for item in value]
    return type(value), repr(value)


def alike(a, b, tolerance=0.0):
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return torch.allclose(a, b, tolerance, tolerance, equal_nan=True)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        pairs = zip(a, b, strict=False)
        return len(a) == len(b) and all(alike(m, n, tolerance) for m, n in pairs)
    return type(a) is type(b) and a == b


def eager_run(model, x):
    """The result, what became of the input and the module, and the gradients."""
    leaf = x.clone().requires_grad_(x.is_floating_point())
    given = leaf.clone()
    seed(1)
    seen = {}
    try:
        result = model(given)
        outputs = result if isinstance(result, tuple) else (result,)
        seen["outputs"] = described(result)
        storage = given.untyped_storage().data_ptr()
        seen["aliasing"] = [y.untyped_storage().data_ptr() == storage for y in outputs]
        if losses := [y.square().sum() for y in outputs if y.requires_grad]:
            sources = [leaf] * leaf.requires_grad + [*model.parameters()]
            gradients = torch.autograd.grad(sum(losses), sources, allow_unused=True)
            seen["gradients"] = described(gradients, exact=False)
    except Exception as error:
        seen["exception"] = type(error)
    public = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    seen["state"] = described(public | dict(model.named_buffers()))
    seen["input"], seen["random numbers"] = described(given), torch.rand(1)
    return seen


def result_of(model, x):
    """None if it raises."""
    seed(1)
    with contextlib.suppress(Exception), torch.no_grad():
        return described(model(x.clone()), exact=False)


def eagerly(old, new):
    a, b = built(old), built(new)
    for x in INPUTS:
        before, after = eager_run(a, x), eager_run(b, x)
        for aspect in ("exception", *before, *after):
            # Gradients that meet in one tensor may be added in another order.
            if not alike(before.get(aspect), after.get(aspect), 1e-5 * (aspect == "gradients")):
                yield f"eager {aspect} at {x.dtype} {tuple(x.shape)}"
                return


def scripted(old, new):
    try:
        a = torch.jit.script(built(old))
    except Exception:
        return
    try:
        b = torch.jit.script(built(new))
    except Exception as error:
        yield f"no longer scripts: {' '.join(str(error).split())[:150]}"
        return
    for x in INPUTS:
        got, before = result_of(b, x), result_of(a, x)
        # TorchScript itself departs from Python in places. A fix may bring it back in line.
        if not alike(got, before) and not alike(got, result_of(built(old), x)):
            yield f"scripted result at {x.dtype} {tuple(x.shape)}"
            return


def warmed(net, example):
    """A model whose caches have been filled."""
    model = built(net)
    result_of(model, example)
    return model


def right_at(net, example, expected, patched=False):
    """The numbers of the inputs at which a trace of `net` gives what is `expected`."""
    model, context = warmed(net, example), contextlib.nullcontext()
    if patched:  # what the fixes in memory leave to a patch
        context = exportable.patched(model, only="operators.tensor_of_sizes", source_fixes=False)
    try:
        with torch.no_grad(), context:
            trace = torch.jit.trace(model, example.clone(), check_trace=False)
    except Exception:
        return set()
    return {n for n, wanted in expected.items() if alike(result_of(trace, INPUTS[n]), wanted, 1e-4)}


def dtypes(description):
    kind, *parts = description
    return tuple(map(dtypes, parts[0])) if kind in (tuple, list) else kind


def traced(old, fixed, first, complete, needs_patch=False):
    """A trace of fixed code, at input number `first`, is right wherever the original's is right.

    Unless the fixes are `complete`, that is only asked at the example: elsewhere a trace that took
    the wrong branch can be right by chance.
    """
    example, expected = INPUTS[first], {}
    for number, x in enumerate(INPUTS[:-1]):
        model = warmed(old, example)
        seed(1)
        try:
            with torch.no_grad():
                expected[number] = described(model(x.clone()), exact=False)
        except TypeError:
            return  # a number that is an int on one side and a float on the other fits no graph
        except Exception:
            continue
    if first not in expected or len(set(map(dtypes, expected.values()))) > 1:
        return  # nor does a result whose dtype follows the size
    expected = expected if complete else {first: expected[first]}
    before = {number: expected[number] for number in right_at(old, example, expected)}
    for where, new in fixed.items() if before else ():
        if lost := before.keys() - right_at(
            new, example, before, where == "in memory" and needs_patch
        ):
            shapes = [tuple(x.shape) for x in (example, INPUTS[min(lost)])]
            yield f"traced {where}: from {shapes[0]}, no longer right at {shapes[1]}"


def as_text(before, after):
    if lost := set(re.findall("#.*", before)) - set(re.findall("#.*", after)):
        yield f"lost comments: {lost}"
    new = set(after.splitlines()) - set(before.splitlines())
    limit = max(100, *map(len, before.splitlines()))
    if any(len(line.partition("#")[0].rstrip()) > limit for line in new):
        yield "a long line"
    if fixed_on_disk(after).source != after:
        yield "a second fix changes it again"


def fixed_on_disk(source):
    (result,) = codemod.run({Path("net.py"): source}, jobs=1, fix=True)
    assert result.skipped is None, result.skipped
    return result


def fixed_in_memory(source):
    forward = next(n for n in ast.walk(ast.parse(source)) if getattr(n, "name", "") == "forward")
    fixed = fix_in_memory({"net.py": source}, [("net.py", forward.lineno)], "all")
    return fixed["net.py"].tree if fixed else None


def differences(source):
    """What the safe fixes changed that they must not. None if there were no fixes."""
    result, tree = fixed_on_disk(source), fixed_in_memory(source)
    text = result.source
    if text == source and tree is None:
        return None
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.jit.optimized_execution(False))
        stack.enter_context(torch.random.fork_rng([]))
        old, found, fixed = stack.enter_context(loaded(source)), [], {}
        if text != source:
            new = fixed["on disk"] = stack.enter_context(loaded(text))
            found += [*as_text(source, text), *eagerly(old, new), *scripted(old, new)]
        if tree is not None:
            fixed["in memory"] = stack.enter_context(loaded(source, tree))
        needs_patch = bool(re.search(r"tensor\((?!1\.5)", source))
        return [*found, *traced(old, fixed, len(source) % 2, not result.findings, needs_patch)]
