"""What the names of torch's operators, and the names that people give to sizes, tell us."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPS = "exportable.ops."

#: The result has the shape of the first argument, given scalars for the others.
ELEMENTWISE = _words("""
    abs add ceil clamp clamp_max clamp_min clip clone contiguous cos cumsum detach div elu erf exp
    expm1 flip float floor gelu hardsigmoid hardswish hardtanh leaky_relu log log10 log1p log2
    log_softmax mul nan_to_num neg normalize ones_like pow reciprocal relu relu6 round rsqrt sigmoid
    sign silu sin softmax softplus sqrt square sub tanh zeros_like
""")
REDUCTIONS = _words("all amax amin any logsumexp max mean min norm prod std sum var")
RETURN_SEQUENCES = _words("broadcast_tensors chunk meshgrid split tensor_split unbind")
#: These return values and their positions, as do `max`, `min` and `median` along an axis.
RETURN_PAIRS = _words("aminmax cummax cummin kthvalue mode sort std_mean topk var_mean")
ASK_FOR_SEVERAL = re.compile(r"as_tuple|return_(counts|indices|inverse)")
RETURN_MASKS = _words("""
    bool eq ge gt isfinite isinf isnan le logical_and logical_not logical_or lt ne
""")
RETURN_RAGGED = _words("argwhere batched_nms masked_select nms nonzero unique unique_consecutive")
RETURN_SETTINGS = _words("""
    device dim element_size finfo get_default_dtype get_device iinfo ndimension promote_types
    result_type
""")
#: Attributes that a tensor has and that a list, a dict and a number lack.
TENSOR_ATTRIBUTES = (ELEMENTWISE | REDUCTIONS) - {"add"} | _words("""
    chunk cpu device dim dtype expand expand_as flatten masked_fill ndim new_ones new_zeros numel
    permute repeat reshape shape size squeeze to topk transpose type_as unsqueeze view
""")
#: Methods that give a tensor, and that no tuple, dict, module or PackedSequence has.
ONLY_OF_TENSORS = _words("""
    expand expand_as flatten masked_fill mean new_ones new_zeros permute reshape softmax squeeze sum
    transpose unsqueeze view
""")
RETURN_A_TENSOR = (ELEMENTWISE | REDUCTIONS | RETURN_MASKS) | _words("""
    arange argmax argmin argsort bmm cat conv2d einsum full gather index_select interpolate linear
    linspace long masked_select matmul nonzero ones pad repeat roll stack tensor to type_as where
    zeros
""")
#: The result shares no memory with an argument.
COPIES = (ELEMENTWISE | REDUCTIONS) - {"contiguous", "detach", "float"} | {"cat", "repeat", "stack"}
VIEWS = _words("""
    chunk contiguous detach expand flatten float narrow permute reshape split squeeze t to transpose
    unsqueeze view
""")
RANDOM = re.compile(
    r"rand(om|n|int|perm)?(_like|_)?|\w*dropout\w*|(bernoulli|multinomial|\w*normal|poisson)_?"
    r"|(cauchy|exponential|geometric|orthogonal|\w*uniform)_|gumbel_softmax|r?sample|manual_seed"
)
PURE_BUILTINS = _words("""
    abs all any bool divmod enumerate float getattr hasattr int isinstance len list max min range
    reversed round set sorted sum tuple type zip
""")
CHANGE_CONTAINERS = _words("""
    add append backward clear discard extend insert pop popitem remove reverse setdefault update
""")
CONTAINER_METHODS = _words("""
    copy count endswith format get index items join keys lower pop startswith update values
""")
#: Operators that take a traced size, under both exporters, where they take an int.
TAKE_SIZES = _words("""
    Size affine_grid arange as_tensor broadcast_to clamp clamp_ clamp_max clamp_min clip empty
    expand eye full interpolate linspace narrow new_empty new_full new_ones new_tensor new_zeros
    ones pad rand randn rearrange repeat reshape roll split tensor tile topk unflatten upsample view
    zeros
""")
#: Operators that take a 0-d tensor where they take a number.
TAKE_NUMBERS = _words("""
    add add_ as_tensor div div_ eq ge gt le lt masked_fill mul mul_ ne new_tensor pow sub sub_
    tensor true_divide where
""")
#: Functions of `math` and `numpy` that `ops.evaluate` can put in a graph.
ROUNDING = _words("around ceil floor rint round trunc")
REAL_FUNCTIONS = _words("cos exp fabs log log10 log2 pow power sin sqrt")
EXTREMES = _words("amax amin clip max maximum min minimum")
MESSAGES = _words("""
    _assert _check _check_is_size debug error info print warn warning warning_once
""")

#: What these are while a model in eval mode is exported. Code that asks was written for export.
WHILE_EXPORTING = {
    "training": False,
    "is_scripting": False,
    "is_tracing": True,
    "_is_tracing": True,
    "is_exporting": True,
    "is_in_onnx_export": True,
    "_get_tracing_state": True,
}

#: Sizes that weights pin down, so that they can't vary.
CHANNELS = re.compile(
    r"(?i:c|ch|chs|c_?(in|out|\d)|e|nc|nh|d_\w+|hidden_size|n_embd|num_classes"
    r"|(?!batch|seq|time)(\w+_)?(dim|channels?|chans?|heads?|features))"
)
BATCH = re.compile(r"(?i:b_?|bs|bsz|bz|n|batch\w*)")
EXTENTS = re.compile(r"(?i:\w*_)?(?i:[hwtlnds]\d?|ht|wd|height|width|depth|len|length|frames|time)")
SIZE_PARAMETERS = _words("height width seq_len seq_length batch_size")
SHAPE_PARAMETERS = re.compile(r"(?!window|kernel|patch|block|pool)(\w+_)?(size|shape|t?hw)")
#: Folders, files and classes that prepare data for a model.
DATA_MODULES = re.compile(r"_?(transforms|\w*augment\w*|datasets?|data)")
AUGMENTATIONS = re.compile(r"Rand(om)?[A-Z].*|.*(Augment|Augmentation|Jitter|Mix[Uu]p|CutMix)")
LOSSES = re.compile(r".*(Loss|Criterion)")
