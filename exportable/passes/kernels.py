"""Compute a node in another type where ONNX, or onnxruntime's CPU provider, lacks its own.

Booleans and narrow integers are widened, which is exact. bfloat16 is computed in float32 and
rounded after each node, as torch does. float64 loses digits, and the user is told.
"""

import onnx
import onnx_ir as ir
import torch

from exportable.capture.export_call import ExportCall
from exportable.capture.reporting import note
from exportable.passes import element_types, reading
from exportable.passes.element_types import formal
from exportable.targets import TARGETS

_T = ir.DataType
#: For operators whose results on whole numbers are whole: the types that every provider has.
_WHOLE = {
    name: types
    for names, types in {
        "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg Sign Sub TopK"
        " ArgMax ArgMin Clip CumSum Einsum MatMul ReduceMax ReduceMin ReduceProd ReduceSum": (
            _T.INT32,
            _T.INT64,
        ),
        "Where": (_T.INT32, _T.INT64, _T.UINT8),
        "NonZero Trilu": (_T.INT32, _T.INT64, _T.BOOL),
        "DepthToSpace MaxPool SpaceToDepth": (_T.DOUBLE, _T.INT8, _T.UINT8),
        "Unique": (_T.INT64, _T.INT8),
        "Ceil Floor Gemm IsInf IsNaN Relu Round": (_T.DOUBLE,),
    }.items()
    for name in names.split()
}
_INTEGERS = (_T.BOOL, _T.INT8, _T.UINT8, _T.INT16, _T.INT32, _T.INT64)
_NO_FLOAT64 = (
    "Acos Acosh Asin Asinh Atan Atanh AveragePool Celu Col2Im Conv ConvTranspose Cosh Det Elu Erf"
    " Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization LeakyRelu"
    " Mish PRelu Resize Selu Sinh Softplus Softsign Tan"
)
_BFLOAT16 = (
    "Cast CastLike Concat Constant Flatten Gather GatherElements GatherND Identity If Loop Reshape"
    " Scan ScatterND Shape Slice Split Squeeze Transpose Unsqueeze"
)


def supply_kernels(model: ir.Model, call: ExportCall) -> bool:
    opset = reading.opset(model) or 20
    types = element_types.element_types(model)
    reals = _reals_to_replace(model, call)
    narrowed, changed = [], False
    for node in [node for node in reading.nodes(model) if node.domain == ""]:
        schema = element_types.schema(node, opset)
        main = reading.argument(node, int(node.op_type == "Where"))
        old = types.get(main)
        if schema is None or old is None:
            continue
        new = _substitute(node.op_type, old, reals)
        if new is not None:
            _compute_in(node, schema, old, new, types)
            changed = True
            narrowed += [node.op_type] * (old == _T.DOUBLE)
    if narrowed:
        note(
            "float64-narrowed",
            f"onnxruntime's CPU provider has no float64 {', '.join(sorted(set(narrowed)))}, "
            "so the graph computes that in float32",
        )
    return changed


def _reals_to_replace(model: ir.Model, call: ExportCall) -> set[ir.DataType]:
    """A GPU has these types. They stay if one is here, or if the whole model is in them."""
    target = TARGETS[call.target]
    if target.cpu_only:
        return {_T.BFLOAT16, _T.DOUBLE}
    if target.runtime != "onnxruntime" or target.builds_engine or torch.cuda.is_available():
        return set()
    outer = {value.dtype for value in (*model.graph.inputs, *model.graph.outputs)}
    return {_T.BFLOAT16, _T.DOUBLE} - outer


def _substitute(operator: str, old: ir.DataType, reals: set[ir.DataType]) -> ir.DataType | None:
    if old in _INTEGERS and operator in _WHOLE:
        return None if old in _WHOLE[operator] else _WHOLE[operator][0]
    if old not in reals:
        return None
    lacking = (
        operator in _NO_FLOAT64.split() if old == _T.DOUBLE else operator not in _BFLOAT16.split()
    )
    return _T.FLOAT if lacking else None


def _compute_in(
    node: ir.Node,
    schema: onnx.defs.OpSchema,
    old: ir.DataType,
    new: ir.DataType,
    types: element_types.Types,
) -> None:
    """Put Casts around `node`, at each input and output that has the type of its main input."""
    assert node.graph is not None
    variable = formal(schema.inputs, int(node.op_type == "Where"))
    for index, value in enumerate(node.inputs):
        is_real = old.is_floating_point() and types.get(value) == old
        if value is not None and (is_real or formal(schema.inputs, index) == variable):
            cast = ir.node("Cast", [value], {"to": int(new)})
            cast.outputs[0].name = f"{node.outputs[0].name}_{new.name}_{index}"
            node.graph.insert_before(node, cast)
            node.replace_input_with(index, cast.outputs[0])
    for index, result in enumerate(node.outputs):
        if formal(schema.outputs, index) == variable and result.name:
            cast = ir.node("Cast", [None], {"to": int(old)})
            name, result.name = result.name, f"{result.name}_{new.name}"
            back = cast.outputs[0]
            back.name, back.dtype, back.shape, types[back] = name, old, result.shape, old
            node.graph.insert_after(node, cast)
            result.replace_all_uses_with(back, replace_graph_outputs=True)
            cast.replace_input_with(0, result)
            result.dtype = new
