import pytest
import torch
from torch import fft

from support import IMAGE

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10)]
pytestmark = pytest.mark.parametrize("exporter", ["dynamo"])


def spectrum(x):
    return torch.complex(x, x.cos())


def test_inverse_transforms(check):
    variants = {
        "irfft": lambda x: fft.irfft(spectrum(x)),
        "odd length": lambda x: fft.irfft(spectrum(x), n=11, dim=2, norm="forward"),
        "round trip": lambda x: fft.irfft2(fft.rfft2(x, norm="ortho"), x.shape[2:], norm="ortho"),
        "irfftn": lambda x: fft.irfftn(spectrum(x), s=(5, -1, 20)),
        "first axis": lambda x: torch.view_as_real(fft.ifft(spectrum(x), dim=0)),
        "real input": lambda x: torch.view_as_real(fft.ifft2(x, s=(9, 10))),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_istft(check):
    window = torch.hann_window(12) + 0.1
    variants = {
        "plain": lambda x: torch.istft(spectrum(x), 16, window=torch.hann_window(16)),
        "options": lambda x: torch.istft(spectrum(x)[0], 17, 3, 12, window, True, True, length=15),
        "uncentred": lambda x: spectrum(x).istft(16, 5, window=torch.ones(16), center=False),
    }
    check(variants, (2, 9, 12), {0: "batch", 2: "frames"}, [(1, 9, 5), (3, 9, 21)])


def test_complex_literals(check):
    variants = {
        "phase": lambda x: torch.view_as_real(x.sigmoid() * torch.exp(1j * x)),
        "sum": lambda x: torch.view_as_real((x + 2j) * (1 - 3j) - x[:1]),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)
