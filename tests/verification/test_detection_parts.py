import pytest
import torch

from exportable import ops
from exportable.arguments.trees import Leaf
from exportable.verification.compare import Comparison
from exportable.verification.precision.kinds import FULL, Precision

HALF = Precision("float16", 0.02, 2**-11, decided=frozenset(range(4)))
BOXES = torch.tensor([[20.9, 30, 170.9, 180], [5, 5, 60, 90]])
SCORES = torch.tensor([0.9, 0.5])


def fault(ours, theirs, precision=HALF):
    expected = [Leaf((key,), x.numpy()) for key, x in ours.items()]
    return Comparison(expected, [x.numpy() for x in theirs.values()], 0.02, precision).fault()


def with_masks(boxes, change=lambda masks: masks):
    masks = torch.zeros(2, 1, 28, 28)
    masks[:, :, 2:26, 1:20] = 1
    masks = ops.paste_masks(change(masks), boxes, (200, 200))
    return {"boxes": boxes, "scores": SCORES, "masks": masks}


def test_a_mask_may_move_by_the_pixel_that_its_box_is_cut_to():
    ours, theirs = with_masks(BOXES), with_masks(BOXES + 0.6)
    assert fault(ours, theirs) is None
    assert "masks" in fault(ours, theirs, FULL)
    assert "masks" in fault(ours, theirs | {"boxes": BOXES})


@pytest.mark.parametrize(
    "change",
    [lambda x: x.flip(3), lambda x: x * 0.9, lambda x: x.roll(1, 2), lambda x: x * torch.nan],
)
def test_a_wrong_mask_in_a_moved_box_is_seen(change):
    assert "masks" in fault(with_masks(BOXES), with_masks(BOXES + 0.6, change))


def test_a_keypoint_may_move_to_a_peak_that_is_as_high():
    points, heights = torch.rand(2, 17, 3) * 100, torch.rand(2, 17) + 1
    ours = {"boxes": BOXES, "scores": SCORES, "keypoints": points, "keypoints_scores": heights}
    moved, lower = points.clone(), heights.clone()
    moved[0, 3, :2] += 30
    lower[0, 3] -= 0.5
    assert fault(ours, ours | {"keypoints": moved}) is None
    assert fault(ours, ours | {"keypoints": moved}, FULL)
    assert fault(ours, ours | {"keypoints": moved, "keypoints_scores": lower})
    assert fault(ours, ours | {"keypoints": points + 30})
