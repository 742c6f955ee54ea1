"""Verification, diagnosis and twins with the model on a GPU. For the patches: `--device cuda`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torchvision.models import SwinTransformer

import exportable
from support import BATCH, IMAGE, Apply, randomized

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def swin():
    return randomized(SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=3)).cuda()


def export(model, x, tmp_path, exporter, axes=None, **options):
    names = {"input_names": ["x"], "dynamic_axes": {"x": axes or {}}}
    return exportable.export(
        model, x, tmp_path / "m.onnx", dynamo=exporter == "dynamo", **names, **options
    )


def test_the_model_and_the_generator_stay_as_they_were(tmp_path, exporter):
    model, x = swin().train(), torch.randn(1, 3, 40, 48, device="cuda")
    state = torch.cuda.get_rng_state()
    report = export(model, x, tmp_path, exporter, IMAGE)
    assert report.ok and len(report.trials) > 8, report
    assert model.training and all(p.is_cuda for p in model.parameters())
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_tf32_does_not_pass_for_float_noise(tmp_path, precision, request):
    """TF32 errs by 3e-4 here, and eight times the noise would excuse the wrong graph."""
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Linear(64, 64, bias=False)).cuda()
    x = torch.randn(8, 64, 66, 66, device="cuda")
    assert export(model, x, tmp_path, "tracer", tolerance=1e-5).ok
    with torch.no_grad():
        model[1].weight *= 1.0003
    assert not exportable.verify(model, tmp_path / "m.onnx", x, tolerance=1e-5).ok
    assert torch.backends.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == precision


def test_a_frozen_size_is_traced_to_its_line(tmp_path, exporter):
    class Rows(nn.Module):
        def forward(self, x):
            return sum(x[i] for i in range(x.shape[0]))

    report = export(Rows(), torch.randn(3, 4, device="cuda"), tmp_path, exporter, BATCH)
    assert not report.ok and any(f.file == __file__ for f in report.findings), report


def test_near_ties_are_told_from_a_fault(tmp_path):
    model = Apply(lambda x: torch.stack([x.exp().log(), x.sqrt().square()], -1).argmin(-1))
    report = export(model, torch.rand(50, 8, device="cuda") + 1, tmp_path, "tracer")
    assert report.trials[0].flipped, report


def test_half_precision(tmp_path, exporter):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4, affine=True)).cuda().half()
    x = 30 * torch.randn(2, 3, 40, 90, device="cuda").half()
    report = export(model, x, tmp_path, exporter, IMAGE, target="tensorrt")
    assert report.ok, report


def test_data_parallel(tmp_path, exporter):
    model = nn.Sequential(nn.DataParallel(nn.Conv2d(3, 4, 3)), nn.ReLU()).cuda()
    report = export(model, torch.randn(2, 3, 8, 8, device="cuda"), tmp_path, exporter, IMAGE)
    assert report.ok, report


def test_a_twin_trains_and_pickles():
    model, x = swin(), torch.randn(2, 3, 40, 48, device="cuda")
    twin = pickle.loads(pickle.dumps(copy.deepcopy(exportable.convert(model))))
    for each in (model, twin):
        each(x).square().sum().backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (model, twin)))


def test_a_number_read_from_the_gpu_mixes_with_sizes(tmp_path, exporter):
    class Scaled(nn.Module):
        def forward(self, x):
            return x * (x.abs().max().item() * 0.5 + float(x.shape[0]))

    report = export(Scaled(), torch.randn(3, 4, device="cuda"), tmp_path, exporter, BATCH)
    assert report.ok, report
