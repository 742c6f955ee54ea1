import copy
import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from monai.networks import nets
from torch import nn
from torchvision.models import swin_transformer

import exportable
from exportable import models
from exportable.codemod.drop_ins import DROP_INS
from exportable.exporting.twins import Twin
from support import IMAGE, export

SMALL = ([2, 2], 4, [2], [2], [3, 3])
OPTIONS = {"num_classes": 3, "stochastic_depth_prob": 0.0}
EXAMPLE, OTHER = (2, 3, 12, 12), (1, 3, 6, 22)


@pytest.fixture
def original():
    model = swin_transformer.SwinTransformer(*SMALL, **OPTIONS)
    for parameter in model.parameters():
        nn.init.normal_(parameter, 0, 0.5)
    return model.eval()


@pytest.fixture(params=["convert", "constructor"])
def twin(request, original):
    if request.param == "convert":
        return exportable.convert(original)
    model = models.SwinTransformer(*SMALL, **OPTIONS)
    model.load_state_dict(original.state_dict())
    return model.eval()


def test_a_twin_is_the_original_in_training(original, twin):
    assert isinstance(twin, type(original))
    assert not isinstance(original, Twin)
    original.load_state_dict(twin.state_dict())
    x = torch.randn(EXAMPLE)
    for model in (original, twin):
        model.train()(x).square().sum().backward()
    gradients = [{n: p.grad for n, p in m.named_parameters()} for m in (original, twin)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_a_bare_export_is_right_at_other_sizes(original, exporter):
    twin = nn.Sequential(copy.deepcopy(exportable.convert(original))).eval()
    graph = export(twin, (1, *EXAMPLE[1:]), exporter, IMAGE, patch=False)
    for shape in (EXAMPLE, OTHER):
        graph.assert_matches(original, shape)


def test_the_original_is_wrong_there_so_twins_change_no_other_export(original, twin):
    graph = export(original, EXAMPLE, "tracer", IMAGE, patch=False)
    with pytest.raises(AssertionError):
        graph.assert_matches(original, OTHER)


def test_jit_trace(original, twin):
    traced, x = torch.jit.trace(twin, torch.randn(EXAMPLE)), torch.randn(OTHER)
    torch.testing.assert_close(traced(x), original(x))


def test_torch_export(original):
    axes = dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    twin, x = exportable.convert(original), torch.randn(2, 3, 16, 22)
    program = torch.export.export(
        twin, (torch.randn(EXAMPLE),), dynamic_shapes=(axes,), strict=False
    )
    torch.testing.assert_close(program.module()(x), original(x))


def test_strict_export_is_refused_rather_than_left_unpatched(twin):
    with pytest.raises(Exception, match="strict=False"):
        torch.export.export(twin, (torch.randn(EXAMPLE),), strict=True)


def test_a_pickle_opens_in_a_new_process(original, tmp_path):
    x = torch.randn(OTHER)
    torch.save((exportable.convert(original), x, original(x)), tmp_path / "twin.pt")
    script = (
        "import sys, torch; twin, x, y = torch.load(sys.argv[1], weights_only=False);"
        f"torch.testing.assert_close(torch.jit.trace(twin, torch.randn{EXAMPLE})(x), y)"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, tmp_path / "twin.pt"], check=True)


def test_a_stored_pickle_still_opens():
    twin = pickle.loads(Path(__file__).with_name("twin_format_1.pickle").read_bytes())
    assert isinstance(twin, Twin)
    assert isinstance(twin, nn.LeakyReLU)
    assert twin(torch.tensor(-4.0)) == -1
    assert exportable.exporting.twins.options_of(twin).target == "cpu"


def test_a_subclass_of_a_drop_in_keeps_its_class():
    class Mine(models.BasicUNet):
        pass

    model = copy.deepcopy(Mine(2, features=(2, 2, 2, 2, 2, 2)))
    assert type(model) is Mine
    assert isinstance(model, nets.BasicUNet)


def test_options_of_convert_reach_the_export(registry):
    seen = []
    decorator = exportable.patch(nn.ReLU.forward, reason="To be seen.")
    decorator(lambda self, x: seen.append(exportable.current_export().target) or x.relu())
    twin = exportable.convert(nn.ReLU().eval(), target="openvino")
    torch.onnx.export(twin, (torch.ones(2),), io.BytesIO(), dynamo=False)
    assert seen == ["openvino"]
    with pytest.raises(ValueError, match="unknown target"):
        exportable.convert(twin, target="gpu")


@pytest.mark.parametrize("name", DROP_INS)
def test_each_name_is_in_the_modules_that_the_catalogue_gives(name):
    originals = {getattr(__import__(module, fromlist=[name]), name) for module in DROP_INS[name]}
    (original,) = originals
    drop_in = getattr(models, name)
    assert drop_in.__name__ == name
    assert drop_in.__wrapped__ is original if name.islower() else issubclass(drop_in, original)


def test_a_builder_takes_the_originals_arguments():
    model = models.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=3)
    assert isinstance(model, Twin)
    assert model.head.classification_head.num_columns == 3
    with pytest.raises(ImportError, match="resnet18"):
        from exportable.models import resnet18  # noqa: F401
