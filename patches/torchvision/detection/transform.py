"""From the user's images to one batch, and from that batch's coordinates back."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from exportable import ops
from exportable.capture.sizes import Size, shape_of
from exportable.ops.detection.images import pad_to_batch, resized_size
from exportable.patches.torchvision.detection._shared import DETECTION, patch


@patch(
    f"{DETECTION}.transform:_resize_image_and_masks",
    name="torchvision.detection.resize",
    upstream="31ce985000f2",
)
def resize(image: torch.Tensor, min_size: int, max_size: int, target: Any, fixed_size: Any) -> Any:
    """The resized size is computed in float32, a pixel off from the model's at some image sizes."""
    if target is not None or fixed_size is not None:
        return NotImplemented
    size = resized_size(shape_of(image)[-2:], min_size, max_size, image.device)
    return F.interpolate(image[None], size, mode="bilinear", align_corners=False)[0], None


@patch(
    f"{DETECTION}.transform:GeneralizedRCNNTransform.batch_images",
    name="torchvision.detection.batch_images",
    upstream="477b8b7044d4",
    inlines="GeneralizedRCNNTransform.max_by_axis",
)
def batch_images(self: Any, images: list[torch.Tensor], size_divisible: int) -> Any:
    """Python's max() and ceil() fix the padded size at the example's."""
    if self.training:
        return NotImplemented
    return pad_to_batch(images, size_divisible)


@patch(
    f"{DETECTION}.transform:resize_boxes",
    name="torchvision.detection.resize_boxes",
    upstream="8feb0816f9de",
)
def resize_boxes(boxes: torch.Tensor, size: Sequence[Size], new_size: Sequence[Size]) -> Any:
    """torch.tensor(size) fixes the ratio between the image sizes at the example's."""
    if not boxes.is_floating_point():
        boxes = boxes.float()
    return ops.rescale_boxes(boxes, size, new_size)


@patch(
    f"{DETECTION}.transform:resize_keypoints",
    name="torchvision.detection.resize_keypoints",
    upstream="bf418345a42b",
)
def resize_keypoints(
    keypoints: torch.Tensor, size: Sequence[Size], new_size: Sequence[Size]
) -> Any:
    """torch.tensor(size) fixes the ratio at the example's, and in-place scaling adds scatters."""
    return ops.rescale_keypoints(keypoints, size, new_size)
