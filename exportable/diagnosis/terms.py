"""Arithmetic on sizes as a trace saw it, in a form that can be evaluated on a whole grid at once.

A term is a number, an `Input`, a `Reading`, or a tuple of an operator's name and its terms.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

Term: TypeAlias = Any


@dataclasses.dataclass(frozen=True)
class Input:
    """A size of the model's input tensor number `index`."""

    index: int
    dim: int


@dataclasses.dataclass(frozen=True)
class Reading:
    """A size whose formula is unknown, such as a feature map's: the `count`th read at a line."""

    file: str
    line: int
    count: int


def _chained(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


#: By what the tracer's operators and dynamo's sympy classes are called, in lower case.
_SPELLINGS: dict[str, Callable[..., Any]] = {
    "add": _chained(np.add),
    "sub subtract": np.subtract,
    "mul multiply": _chained(np.multiply),
    "div truediv true_divide inttruediv floattruediv": np.true_divide,
    "floordiv floor_divide cleandiv": np.floor_divide,
    "mod remainder pythonmod": np.mod,
    "fmod": np.fmod,
    "pow floatpow powbynatural": np.power,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "abs": np.abs,
    "sqrt opaqueunaryfn_sqrt": np.sqrt,
    "log opaqueunaryfn_log": np.log,
    "log2 opaqueunaryfn_log2": np.log2,
    "ceil ceiling ceiltoint": np.ceil,
    "floor floortoint": np.floor,
    "trunc trunctoint trunctofloat int long": np.trunc,
    "round roundtoint": np.round,
    "min minimum": _chained(np.minimum),
    "max maximum": _chained(np.maximum),
    "eq equality": np.equal,
    "ne unequality": np.not_equal,
    "lt strictlessthan": np.less,
    "le lessthan": np.less_equal,
    "gt strictgreaterthan": np.greater,
    "ge greaterthan": np.greater_equal,
    "and logical_and bitwise_and": _chained(np.logical_and),
    "or logical_or bitwise_or": _chained(np.logical_or),
    "not invert logical_not bitwise_not": np.logical_not,
    "bool": lambda x: x != 0,
    "where": np.where,
    "float double tofloat identity clone detach contiguous cpu": lambda x: x,
}
OPERATORS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


def evaluate(term: Term, value_of: Callable[[Any], Any]) -> np.ndarray:
    """In float64, which holds every size exactly. Where the arithmetic fails, it is not finite."""

    @functools.cache
    def value(part: Term) -> np.ndarray:
        if isinstance(part, tuple):
            part = OPERATORS[part[0]](*map(value, part[1:]))
        elif isinstance(part, (Input, Reading)):
            part = value_of(part)
        return np.asarray(part, np.float64)

    with np.errstate(all="ignore"):
        return value(term)


def atoms(term: Term) -> Iterator[Any]:
    """The numbers, inputs and readings in `term`."""
    if isinstance(term, tuple):
        for part in term[1:]:
            yield from atoms(part)
    else:
        yield term


def bare(term: Term) -> Term:
    """A condition without the conversions around it."""
    while isinstance(term, tuple) and len(term) == 2 and term[0] in ("bool", "add"):
        term = term[1]
    return term


def is_threshold(term: Term) -> bool:
    """Whether `term` only asks if one size is above or below a number, or if it is 1."""
    term = bare(term)
    if not isinstance(term, tuple) or any(isinstance(part, tuple) for part in term[1:]):
        return False
    numbers = [part for part in term[1:] if isinstance(part, (int, float))]
    if OPERATORS[term[0]] in (np.equal, np.not_equal):
        return numbers == [1]
    orders = (np.less, np.less_equal, np.greater, np.greater_equal)
    return OPERATORS[term[0]] in orders and len(numbers) == 1


def from_sympy(expression: Any, symbols: dict[Any, Term]) -> Term:
    """Raises KeyError for a symbol or a function that is not known."""
    if expression.is_Symbol:
        return symbols[expression]
    if not expression.args:
        return float(expression) if expression.is_number else float(bool(expression))
    name = type(expression).__name__.lower()
    if name not in OPERATORS:
        raise KeyError(name)
    return name, *(from_sympy(part, symbols) for part in expression.args)
