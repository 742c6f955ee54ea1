import itertools

import pytest
import torch
import torch.nn.functional as F

import exportable
from exportable.ops.operators import resampling
from support import IMAGE, Apply, export

EXAMPLE = (2, 2, 8, 12)
OTHERS = [(1, 2, 2, 3), (1, 2, 7, 9), (3, 2, 13, 10), (1, 2, 5, 5), (1, 2, 31, 50)]


def resized(**options):
    return lambda x: F.interpolate(x, **options)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_gathered_samples_match_torch(mode):
    flags = [False] if "nearest" in mode else [False, True]
    cases = itertools.product([(1, 4), (7, 9), (30, 11)], [0.3, 0.5, 0.7, 1.1, 2.3], flags, flags)
    for plane, factor, corners, antialias in cases:
        x = torch.randn(1, 2, *plane)
        sizes = [int(n * factor) for n in plane]
        if min(sizes) == 0 or ("nearest" in mode and factor == 1.1):
            continue
        options = {"mode": mode, "align_corners": corners or None, "antialias": antialias}
        for factors, given in ([None, {"size": sizes}], [[factor] * 2, {"scale_factor": factor}]):
            got = resampling.resize(x, sizes, factors, mode, corners, antialias)
            expected = F.interpolate(x, **given, **options)
            torch.testing.assert_close(got, expected, atol=1e-4, rtol=0, msg=f"{given} {options}")


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_antialiasing(check, target):
    variants = {
        "to a size": resized(size=(4, 5), mode="bicubic", antialias=True),
        "by a half": resized(scale_factor=0.5, mode="bilinear", antialias=True),
        "up and down": resized(scale_factor=(1.1, 0.7), mode="bicubic", antialias=True),
        "corners": resized(size=(3, 6), mode="bilinear", antialias=True, align_corners=True),
        "recomputed": resized(
            scale_factor=0.6, mode="bilinear", antialias=True, recompute_scale_factor=True
        ),
    }
    if torch.__version__ >= "2.14":
        variants["lanczos"] = resized(size=(4, 15), mode="lanczos", antialias=True)
    # Torch's own antialiasing repeats the first row when the output is one column wide.
    others = [(1, 2, 2, 4), *OTHERS[1:]]
    graph = check(variants, EXAMPLE, IMAGE, others, target=target, diagnose=False)
    assert graph.ops["Resize"] == (0 if target == "tensorrt" else 4)


def test_factors_from_sizes(check):
    table = torch.randn(1, 2, 5, 5)

    def fitted(mode, extra):
        return lambda x: (
            x + F.interpolate(table, scale_factor=[(n + extra) / 5 for n in x.shape[2:]], mode=mode)
        )

    variants = {
        "bicubic": fitted("bicubic", 0.1),
        "bilinear": fitted("bilinear", 0.1),
        "exact": fitted("bilinear", 0),
        "nearest": lambda x: F.interpolate(table, scale_factor=x.shape[3] // 2),
        "recomputed": lambda x: F.interpolate(
            x[:, 0], None, 16.5 / x.shape[3], "linear", recompute_scale_factor=True
        ),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_other_modes(check):
    variants = {
        "area": resized(size=(3, 5), mode="area"),
        "area by a factor": resized(scale_factor=0.5, mode="area"),
        "exact": resized(size=(5, 7), mode="nearest-exact"),
        "exact 3d": lambda x: F.interpolate(x[:, None], scale_factor=1.5, mode="nearest-exact"),
        "nearest by 0.7": resized(scale_factor=0.7),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_a_factor_that_float32_rounds_otherwise(check):
    assert int(90 * 0.7) == 62
    others = [(1, 2, 2, width) for width in range(2, 200)]
    check({"0.7": resized(scale_factor=0.7, mode="bilinear")}, EXAMPLE, IMAGE, others)


def test_resizes_that_need_no_patch(assert_stock):
    def resizes(x):
        return F.interpolate(x, scale_factor=2), F.interpolate(x, x.shape[:2], mode="bilinear")

    assert_stock(resizes, EXAMPLE, IMAGE)


def test_blending_integers_is_reported(exporter):
    model = Apply(lambda x: F.interpolate(x, (3, 4), mode="bilinear"))
    image = torch.randint(256, (1, 3, 8, 9), dtype=torch.uint8)
    with pytest.raises(exportable.ExportError, match=r"test_interpolation.py:\d+: .*uint8"):
        export(model, image, exporter, diagnose=False, strict=True)


def test_nearest_picks_torchs_pixel_at_every_width(exporter):
    model = Apply(lambda x: F.interpolate(x, (1, (x.shape[3] + 31) // 32)))
    graph = export(model, (1, 1, 1, 128), exporter, {3: "width"}, diagnose=False)
    for width in range(1, 1302):
        graph.assert_matches(model, torch.arange(float(width)).reshape(1, 1, 1, -1), tolerance=0)
