import argparse

import pytest

from exportable.cli.terminal import UsageError
from exportable.cli.values import InputSpec, literal, parse_arguments, parse_dynamic, parse_input


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("48", 48),
        ("1e-3", 0.001),
        ("16,32", (16, 32)),
        ("[[3, 3], [1, 1]]", [[3, 3], [1, 1]]),
        ("true", True),
        ("False", False),
        ("null", None),
        ("none", "none"),
        ("instance", "instance"),
        ("nearest+conv", "nearest+conv"),
        ("1conv", "1conv"),
        ("'12'", "12"),
        ("a/b.yaml", "a/b.yaml"),
        ("(instance,{affine:true})", ("instance", {"affine": True})),
    ],
)
def test_values_are_literals_or_text(text, value):
    assert literal(text) == value
    assert type(literal(text)) is type(value)


def test_arguments_are_positional_keywords_or_namespaces():
    assert parse_arguments(["192", "num-classes=3", "args.a.b=1", "args.c=x=y"], "--arg") == (
        [192],
        {"num_classes": 3, "args": argparse.Namespace(a=argparse.Namespace(b=1), c="x=y")},
    )


@pytest.mark.parametrize("texts", [["a=1", "a=2"], ["a=1", "a.b=2"], ["a=[1,"]])
def test_bad_arguments(texts):
    with pytest.raises(UsageError):
        parse_arguments(texts, "--arg")


@pytest.mark.parametrize("text", ["1x3x8", "1X3X8", "1,3,8", "(1, 3, 8)", "[1,3,8]", "1 x 3 x 8"])
def test_shapes_as_people_type_them(text):
    assert parse_input(text) == InputSpec(shape=(1, 3, 8))


def test_input_with_a_name_a_type_and_a_range():
    assert parse_input("ids=2x5:long:-1..99") == InputSpec("ids", (2, 5), "int64", (-1, 99))
    assert parse_input("scalar:0.5..1.5") == InputSpec(bounds=(0.5, 1.5))


@pytest.mark.parametrize(
    "text",
    ["", "Bx3", "-1x3", "0x3", "1x", "1.5x3", "2:flaot", "2:5..1", "2:0..inf", "x.npy", "a.csv"],
)
def test_bad_inputs(text):
    with pytest.raises(UsageError):
        parse_input(text)


PAIR = {"left": (1, 3, 8, 9), "right": (1, 3, 8, 9)}


@pytest.mark.parametrize("texts", [["batch,height,width"], ["0,2,3"], ["0", "-2,-1"]])
def test_axes_of_equal_size_share_a_name(texts):
    axes = {0: "batch", 2: "height", 3: "width"}
    assert parse_dynamic(texts, PAIR) == {"left": axes, "right": axes}


def test_axes_of_other_sizes_or_ranks():
    shapes = {"a": (2, 3, 8, 8), "b": (2, 3, 4, 4), "ids": (2, 7)}
    assert parse_dynamic(["batch,width", "ids:1=length"], shapes) == {
        "a": {0: "batch", 3: "width"},
        "b": {0: "batch", 3: "b_width"},
        "ids": {0: "batch", 1: "length"},
    }


@pytest.mark.parametrize("text", ["4", "lft:0", "left:", "time", "2=side,3=side", "left:-5"])
def test_bad_axes(text):
    with pytest.raises(UsageError):
        parse_dynamic([text], PAIR)
