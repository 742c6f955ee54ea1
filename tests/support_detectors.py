"""torchvision's detectors, on a tiny backbone or on their own."""

from collections import OrderedDict

import torch
import torchvision
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

LIMIT = 6
RESIZE = {"min_size": 64, "max_size": 100}


class Pyramid(nn.Module):
    """Maps at strides 4 and 8, and a pooled one at 16."""

    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2d(3, 8, 7, 4, 3)
        self.coarse = nn.Conv2d(8, 8, 3, 2, 1)
        self.fpn = FeaturePyramidNetwork([8, 8], 8, LastLevelMaxPool())

    def forward(self, x):
        fine = self.fine(x).tanh()
        return self.fpn(OrderedDict([("0", fine), ("1", self.coarse(fine))]))


class Images(nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector
        self.eval()

    def forward(self, first, second=None):
        return self.detector([first] if second is None else [first, second])


def anchors(ratios=(0.5, 1.0, 2.0)):
    return anchor_utils.AnchorGenerator(((12,), (24,), (48,)), (ratios,) * 3)


def pooler(size):
    return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=24, canonical_level=3)


def rcnn(**options):
    """Faster R-CNN with a mask head and a keypoint head."""
    model = detection.FasterRCNN(
        Pyramid(),
        rpn_anchor_generator=anchors(),
        box_roi_pool=pooler(3),
        box_head=faster_rcnn.TwoMLPHead(8 * 9, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 3),
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=LIMIT,
        **RESIZE | options,
    )
    heads = model.roi_heads
    heads.mask_roi_pool, heads.keypoint_roi_pool = pooler(5), pooler(4)
    heads.mask_head = mask_rcnn.MaskRCNNHeads(8, [8], 1, nn.BatchNorm2d)
    heads.mask_predictor = mask_rcnn.MaskRCNNPredictor(8, 8, 3)
    heads.keypoint_head = keypoint_rcnn.KeypointRCNNHeads(8, [8]).append(nn.GroupNorm(2, 8))
    heads.keypoint_predictor = keypoint_rcnn.KeypointRCNNPredictor(8, 3)
    return model


def retinanet(**options):
    options = {"topk_candidates": 300, "detections_per_img": LIMIT, **RESIZE, **options}
    return detection.RetinaNet(Pyramid(), 3, anchor_generator=anchors(), **options)


def fcos(**options):
    head = detection.fcos.FCOSHead(8, 1, 3, num_convs=0)
    options = {"topk_candidates": 100, "detections_per_img": LIMIT, **RESIZE, **options}
    return detection.FCOS(Pyramid(), 3, anchor_generator=anchors((1.0,)), head=head, **options)


def ssd(steps=None, **options):
    backbone = Pyramid()
    backbone.out_channels = [8, 8, 8]
    boxes = anchor_utils.DefaultBoxGenerator([[2], [2, 3], [2]], steps=steps)
    options = {"topk_candidates": 50, "detections_per_img": LIMIT, **options}
    return detection.ssd.SSD(backbone, boxes, (56, 40), 4, **options)


def build(family, **options):
    """With weights under which scores differ, and a blank image gives the same one everywhere."""
    model = family(image_mean=[0.0] * 3, image_std=[1.0] * 3, **options)
    for layer in model.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear)):
            nn.init.xavier_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return Images(model)


@torch.no_grad()
def count(model, image):
    return len(model(image)[0]["boxes"])


def image_with_one_detection(model):
    """Found by fading an image, since scores fall with the contrast."""
    image, low, high = torch.randn(3, 70, 80), 0.0, 2.0
    for _ in range(30):
        middle = (low + high) / 2
        found = count(model, image * middle)
        if found == 1:
            return image * middle
        low, high = (low, middle) if found else (middle, high)
    raise AssertionError("no contrast gives exactly one detection")


# Each threshold is a little above the score of a blank image.
FAMILIES = {
    "rcnn": (rcnn, {"box_score_thresh": 0.34, "rpn_score_thresh": 0.51}),
    "retinanet": (retinanet, {"score_thresh": 0.503}),
    "fcos": (fcos, {"score_thresh": 0.51}),
    "ssd": (ssd, {"score_thresh": 0.27}),
}


def full_size(name):
    """What torchvision's builder makes, set to small images, and one in which it finds boxes."""
    options = {} if name.startswith("ssd") else {"min_size": 160, "max_size": 224}
    if "rcnn" in name:
        options |= {"box_score_thresh": 0.0, "box_detections_per_img": LIMIT}
        options |= {"rpn_post_nms_top_n_test": 20}
    else:
        options |= {"score_thresh": 0.0, "detections_per_img": LIMIT}
    model = Images(
        torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **options)
    )
    example = torch.randn(3, 150, 200)
    if name == "ssd300_vgg16":  # it scales the image by 255, and then the best scores are all 1
        model.detector.transform.image_std = [1.0] * 3

    # With fresh statistics the activations die out, and all scores tie.
    def calibrate(norm, inputs):
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [m for m in model.modules() if getattr(m, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    if name.startswith("retinanet"):
        for layer in model.detector.head.classification_head.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.xavier_normal_(layer.weight)
    assert count(model, example) == LIMIT
    for hook in hooks:
        hook.remove()
    return model, example
