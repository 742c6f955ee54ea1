"""MONAI's RetinaNetDetector on a tiny network, in 2-D and 3-D."""

import copy

import pytest
import torch
from torch import nn

import exportable
from support import assert_exports, export

pytest.importorskip("monai")
from monai.apps.detection.networks.retinanet_detector import RetinaNetDetector
from monai.apps.detection.networks.retinanet_network import RetinaNet
from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
from monai.data.box_utils import box_giou

PATCHES = {
    f"monai.retinanet.{n}" for n in ("detector", "padding", "anchors", "decode", "selection")
}
SHAPES = {
    2: [(1, 1, 20, 27), (1, 1, 33, 16), (1, 1, 9, 50)],
    3: [(1, 1, 10, 12, 9), (1, 1, 16, 8, 13), (1, 1, 5, 20, 7)],
}
LIMIT = 12


class Pyramid(nn.Module):
    out_channels = 16

    def __init__(self, rank):
        super().__init__()
        conv = nn.Conv2d if rank == 2 else nn.Conv3d
        self.fine, self.coarse = conv(1, 16, 3, 2, 1), conv(16, 16, 3, 2, 1)

    def forward(self, x):
        fine = self.fine(x)
        return [fine, self.coarse(fine)]


def build(rank, kind=RetinaNetDetector, indexing="ij", as_list=False, **selection):
    """A blank image gives no detection."""
    network = RetinaNet(rank, 2, 2, Pyramid(rank), size_divisible=4, use_list_output=as_list)
    for head in (network.classification_head, network.regression_head):
        head.conv = nn.Identity()
    for layer in network.modules():
        if isinstance(layer, (nn.Conv2d, nn.Conv3d)):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            nn.init.zeros_(layer.bias)
    shapes = [(4, 8, 6)[:rank], (8, 6, 4)[:rank]]
    model = kind(network, AnchorGeneratorWithAnchorShape((1, 2), shapes, indexing))
    model.set_box_coder_weights((2.0, 3.0, 4.0, 5.0, 6.0, 7.0)[: 2 * rank])
    usual = {"score_thresh": 0.6, "topk_candidates_per_level": 40, "nms_thresh": 0.1}
    model.set_box_selector_parameters(**usual | {"detections_per_img": LIMIT} | selection)
    return model.eval().requires_grad_(False)  # MONAI's NMS fails with autograd on


def sizes(rank, first=2):
    return dict(enumerate(["height", "width", "depth"][:rank], first))


@pytest.mark.parametrize(
    ("rank", "exporter"),
    [(2, "tracer"), (3, "tracer")]
    + [pytest.param(rank, "dynamo", marks=pytest.mark.slow) for rank in (2, 3)],
)
def test_an_example_with_no_detections_serves_any_size_and_count(rank, exporter):
    model, blank = build(rank), torch.zeros(SHAPES[rank][0])
    images = [torch.randn(shape) for shape in SHAPES[rank]] + [torch.randn(blank.shape) * 0.22]
    counts = [len(copy.deepcopy(model)(x)[0]["boxes"]) for x in (blank, *images)]
    assert counts[0] == 0 and LIMIT in counts and 0 < counts[-1] < LIMIT
    graph = assert_exports(model, blank, exporter, sizes(rank), images)
    assert set(graph.applied.patches) >= PATCHES


class Pair(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, first, second):
        return self.detector([first, second])


@pytest.mark.slow
def test_a_list_of_images_and_the_other_settings():
    selection = {"apply_sigmoid": False, "score_thresh": -0.5, "detections_per_img": -1}
    model = Pair(build(3, indexing="xy", as_list=True, **selection))
    a, b, c = (shape[1:] for shape in SHAPES[3])
    axes = [sizes(3, 1), {axis: f"{name}2" for axis, name in sizes(3, 1).items()}]
    graph = assert_exports(model, [a, b], "tracer", axes, [[c, a]], diagnose=False)
    assert set(graph.applied.patches) >= PATCHES


def test_the_drop_in_exports_by_itself_with_anchors_cached_for_another_size():
    model = build(2, exportable.models.RetinaNetDetector)
    assert isinstance(model, RetinaNetDetector)
    model(torch.randn(SHAPES[2][2]))
    graph = export(model, SHAPES[2][0], "tracer", sizes(2), patch=False)
    graph.assert_matches(model, SHAPES[2][1])


@pytest.mark.slow
def test_fixed_outputs_for_a_batch_of_volumes(tmp_path):
    model, axes = build(3), {"input_images": {0: "batch", **sizes(3)}}
    model.set_target_keys("box", "label")
    example = torch.randn(2, *SHAPES[3][0][1:])
    report = exportable.export(
        model, example, tmp_path / "m.onnx", dynamic_axes=axes, fixed_outputs=True, dynamo=False
    )
    assert report.ok, report
    assert list(report.outputs) == ["box", "label_scores", "label", "count", "capped"]
    assert report.outputs["box"][1:] == [LIMIT, 6]
    assert "detections" in report.trials[0].detail


def test_another_overlap_metric_is_left_alone(tmp_path):
    model, x = build(2), torch.randn(SHAPES[2][0])
    model.box_selector.box_overlap_metric = box_giou
    expected = model(x)
    with exportable.patched(model) as applied:
        torch.testing.assert_close(model(x), expected)
    assert "monai.retinanet.selection" not in applied.patches
    with pytest.raises(exportable.ExportError, match="box_overlap_metric"):
        exportable.export(model, x, tmp_path / "m.onnx", fixed_outputs=True)


@pytest.mark.tensorrt
@pytest.mark.parametrize("rank", [2, 3])
def test_tensorrt_builds_fixed_outputs(rank, tmp_path):
    axes = {0: "batch=1..2"} | {axis: f"{name}=8..32" for axis, name in sizes(rank).items()}
    options = {"dynamic_axes": {"input_images": axes}, "target": "tensorrt", "fixed_outputs": True}
    report = exportable.export(
        build(rank), torch.randn(SHAPES[rank][0]), tmp_path / "m.onnx", **options
    )
    assert report.ok and report.builder, report
