"""The grammar of the programs. `<name>` stands for any one of `PARTS[name]`.

An idiom reads the tensor `x`, of shape `(b, 4, h, w)`, and sets `y`. Text before a line of `---`
goes in the constructor. Many are wrong at some inputs, on purpose: errors must stay as they were.
"""

PARTS = {
    "size": ["w", "h", "b", "x.shape[3]", "x.size(2)", "x.shape[-1]", "len(x)"],
    "setting": ["self.k", "self.ratio", "self.gain", "self.limit"],
    "small": ["1", "2", "3", "4", "8"],
    "count": [
        "<size>",
        "<size> - <small>",
        "<size> % <small>",
        "<size> // 2",
        "<size> * self.k",
        "int(<real>)",
        "<round>(<real>)",
        "int(<round>(<real>))",
        "int(np.ceil(<size> / 4))",
        "<extreme>(<size>, <small>)",
        "<extreme>(<size> * self.k, 9)",
        "<extreme>(<size> - 3, 0)",
        "min(<size>, self.limit)",
        "<extreme>(x.shape[2:])",
        "-(-<size> // <small>)",
        "-(<size> // -self.k)",
        "math.isqrt(h * w)",
        "x.shape[2:].numel()",
        "int((x > 0).sum()) % 5",
        "(x[0, 0, 0] > 0).sum().item()",
        "<small> if <size_test> else <size>",
    ],
    "round": ["math.ceil", "math.floor", "round"],
    "extreme": ["min", "max"],
    "real": [
        "<size> * 0.7",
        "<size> * 0.75",
        "<size> / <small>",
        "(<size> - 3) / 2",
        "<size> * <setting>",
        "h / w",
        "float(<size>)",
        "float(<size> * <setting>)",
        "math.sqrt(h * w)",
        "math.log(<size>)",
        "np.sqrt(<size>)",
        "<extreme>(<size> * 0.3, 2)",
    ],
    "value": [
        "x.max().item()",
        "x.abs().mean().item()",
        "float(x.sum())",
        "(x > 0).sum().item()",
        "(x.max() > 0).item()",
    ],
    "number": ["<count>", "<real>", "<value>", "<small>", "0.5", "<setting>"],
    "risky": [
        "b / (b - 1)",
        "w // (w - 1)",
        "1.0 / (w % 2)",
        "math.log(w - 2)",
        "int(8 / (w - 1))",
        "(w - 2) ** -1",
        "self.table[w]",
        "x[x > 9].max().item()",
        "x[1].sum().item()",
        "w * self.nothing",
        "self.counted()",
    ],
    "size_test": [
        "<size> > <small>",
        "<size> == <small>",
        "<size> % <small>",
        "<size> % 4 != 0",
        "not <size> <= 2",
        "h > 2 and w > 2",
        "h % 2 or w % 4",
        "1 < w < 10",
        "min(h, w) <= 7",
        "x.shape[2:] != (8, 12)",
        "b > 1 and w / (b - 1) > 3",
        "self.on and w > 2",
        "self.nothing is not None and w > self.nothing",
        "w > 2 or self.on",
        "any([n % 2 == 1 for n in x.shape[2:]])",
        "(n := w - 1) > 1",
    ],
    "value_test": [
        "x.max() > 1",
        "x.sum() == 0",
        "not (x > 0).any()",
        "torch.isnan(x).any()",
        "x.min() < 0 and x.max() > 1",
        "(x > 9).any() and x[x > 9].max() > 1",
        "b > 1 and x[1].sum() > 0",
        "x.mean().item() > 0",
        "(peak := x.abs().max()) > 2",
        "x.sum() > self.counted()",
    ],
    "test": ["<size_test>", "<size_test>", "<value_test>"],
    "like_x": [
        "x",
        "x / 255",
        "x.relu()",
        "x - x.mean(0)",
        "x * <number>",
        "x * <setting>",
        "x / x.abs().max()",
        "x + self.grid",
        "x * x[1].sum()",
        "x.softmax(1)",
        "x * torch.rand(1)",
        "x > 0",
    ],
    "bound": ["<count>", "-<size>", "-(w % 4)", "-2", "0", "10", "w - 3", "self.nothing"],
    "step": [
        "F.pad(x, (0, <count>))",
        "F.pad(x, (0, 4 - w % 4, 0, h % 2), mode='replicate')",
        "F.pad(x, (0, w // (b - 1)))",
        "x[..., :<bound>]",
        "x[..., <bound>:]",
        "x[:, :, :<bound>, :<bound>].contiguous()",
        "F.interpolate(x, size=(4, 6), mode='bilinear')",
        "torch.roll(x, <count>, 3)",
        "<like_x>",
    ],
    "use": [
        "y = x * n",
        "y = x[..., :n]",
        "y = x[..., -n:]",
        "y = x / n",
        "y = x * (1 / n)",
        "y = x * (n is True)",
        "y = F.pad(x, (0, n))",
        "y = x.new_ones(n)",
        "y = x.clamp(0, n)",
        "y = x.roll(n, 3)",
        "y = x * isinstance(n, int) + n",
        "y = x * len({n, 2, int(w / 2)})",
        "seen = set()\nseen.add(n)\nseen.add(1)\ny = x * len(seen)",
        "y = x * {1: 2.0}.get(n, 3.0)",
        "y = x * divmod(n, 2)[0]",
        "y = x * round(n, 1)",
        "y = x * (n + n)",
        "m = n\nn += 1\ny = x * (n - m)",
        "total = self.total\ntotal += n\ny = x + total",
        "self.last = n\ny = x * n",
        "y = x * len(f'{n}')",
        "y = x * torch.tensor([n, 1]).sum()",
    ],
    "container": [
        "x",
        "x.relu()",
        "x[x > 0]",
        "x.max(1)",
        "x.max(self.k)",
        "torch.max(x, x * 2)",
        "x.sort(3)",
        "x.topk(1)",
        "x.sum()",
        "(x > 0).nonzero()",
        "(x > 0).nonzero(as_tuple=True)",
        "torch.where(x > 0)",
        "torch.std_mean(x)",
        "torch.linalg.qr(x[0, 0])",
        "x.unique(return_counts=True)",
        "x.chunk(2, 1)",
        "F.max_pool2d(x, 1, return_indices=True)",
        "x if self.on else [x, x, x]",
        "[x, x, x] if self.on else x",
        "nn.utils.rnn.pack_sequence([x[0, 0], x[0, 1]])",
    ],
    "sizes": [
        "[h, w]",
        "(h, w)",
        "([w, h])",
        "x.shape[2:]",
        "list(x.shape[2:])",
        "tuple(x.size())",
        "x.shape[2:] + (2,)",
        "[<real>, 1]",
    ],
    "table": [
        "torch.arange(n) * 0.5",
        "torch.linspace(0, 1, n)",
        "torch.arange(n).flip(0).float()",
        "torch.arange(n) / n",
        "torch.zeros(n)",
        "torch.randn(n)",
    ],
    "first_table": [
        "self.kept = None",
        "self.kept = self.make(12)",
        "self.kept = torch.arange(12) * 0.5",
        "self.kept = nn.Parameter(self.make(12) + 1)",
        "self.register_buffer('kept', torch.randn(12))",
        "self.register_buffer('kept', self.make(12))\nself.kept.normal_()",
    ],
    "write": ["clamp_(min=0)", "mul_(2).add_(z[:, :2])", "normal_()", "sigmoid_()", "fill_(w)"],
    "fresh": ["x * 2", "x.permute(0, 1, 3, 2).abs()", "x.clone()", "x"],
}

#: By the codes of the rules that they are meant for.
IDIOMS = {
    "EX101 EX102 EX104 EX105 EX106 EX107 EX301": [
        "n = <count>\n<use>",
        "n = <real>\n<use>",
        "n = <value>\n<use>",
        "y = x[..., : <count>]",
        "y = x / (<real>)",
        "y = x / <value>",
        "y = x[..., : int(\n    <size>  # the size\n    / 2  # halved\n)]",
        "y = F.pad(x, (<count>, <count>, <count>, <count>), mode='constant', value=0.25)",
    ],
    "EX103": ["z = <container>\ny = x.sum() / len(z)", "y = x.reshape(len(x), -1)"],
    "EX108 EX306": [
        "y = torch.tensor(<sizes>)",
        "y = torch.as_tensor(<sizes>, dtype=x.dtype)",
        "y = x.new_tensor(<sizes>)",
        "y = torch.FloatTensor(<sizes>).fill_(1)",
        "z = <sizes>\ny = torch.LongTensor(z).zero_()",
        "y = torch.Tensor(h, w).zero_()",
    ],
    "EX110 EX111 EX112": [
        "y = (x * 9).clamp(min=0, max=<count>)",
        "y = torch.clip(x.long(), -1, <real>)",
        "y = torch.roll(x, (<count>, 1), dims=(3, 2))",
        "y = F.interpolate(x, scale_factor=16 / <size>, mode='bilinear')",
    ],
    "EX113": [
        "n = m = <size>\nn *= 2\ny = x[..., m:n]",
        "n = m = w * self.total\nn += 1\ny = x * m",
    ],
    "EX201": [
        "p = (4 - w % 4) % 4\nif p > 0:  # if needed\n    x = F.pad(x, (0, p))\ny = x",
        "p = <count>\ny = x\nif p:\n    y = F.pad(y, (p // 2, p - p // 2), mode='reflect')",
    ],
    "EX202 EX203": [
        "<first_table>\n---\nif self.kept is None or self.kept.shape[0] != w:\n"
        "    self.kept = self.make(w)\ny = x + self.kept",
        "<first_table>\n---\nif self.kept is None or w > self.kept.shape[0]:\n"
        "    self.kept = self.make(w)\ny = x + self.kept[:w]",
        "<first_table>\n---\nif self.kept is None or w > len(self.kept):\n"
        "    self.kept = self.make(w)\ny = x + self.kept[-w:]",
        "<first_table>\nself.size = 12\n---\n"
        "y = x + (self.kept if w == self.size else self.make(w))",
        "<first_table>\nself.size = 12\n---\n"
        "if w != self.size:\n    y = x - self.make(w)\nelse:\n    y = x + self.kept",
        "self.kept = {}\n---\nif w not in self.kept:\n    self.kept[w] = self.make(w)\n"
        "y = x + self.kept[w]",
        "self.kept = {12: torch.ones(12)}\n---\nif w not in self.kept:\n"
        "    self.kept[w] = self.make(w)\ny = x + self.kept[w]",
        "self.state = None\n---\nif self.state is None or self.state.shape[0] != b:\n"
        "    self.state = torch.zeros(b)\nself.state = self.state + 1\ny = x * self.state.sum()",
        "self.window, self.shift = 4, 2\n---\nif min(h, w) <= self.window:\n    self.shift = 0\n"
        "    self.window = min(h, w)\ny = torch.roll(x, self.shift, 3)",
    ],
    "EX204 EX205": [
        "n = <number> if <test> else <number>\n<use>",
        "n = <risky> if <test> else 1.0\ny = x * n",
        "n = 1\nif <test>:\n    # a reason\n    n = <count>  # another\n<use>",
        "if <test>:\n    n = <number>\nelif <test>:\n    n = <risky>\nelse:\n    n = 2\ny = x * n",
        "if <test>:\n    k = w - 1\n    n = k\nelse:\n    k = h + 1\n    n = k\ny = x * n",
        "if <test>:\n    x = <step>\ny = x",
        "y = <step> if <test> else x",
        "y = <like_x> if <test> else <like_x>",
        "if <test>:\n    y = <like_x>\nelif <test>:\n    y = <like_x>\nelse:\n    y = x",
        "if <test>:\n    return <like_x>\ny = <like_x>",
        "odd = <size_test>\nif odd:\n    x = <step>\ny = x",
    ],
    "EX206": [
        "assert not (<value_test>), 'unexpected'\ny = x * 2",
        "if <value_test>:\n    raise ValueError('unexpected')\ny = x * 2",
        "if (peak := x.abs().max()) > 99:\n    raise ValueError('too large')\ny = x / peak",
        "z = x if self.on else None\nif z is None or (z > 99).any():\n"
        "    raise ValueError('no')\ny = z * 2",
    ],
    "EX302 EX305": [
        "z = <container>\ny = z.data * 2",
        "z = x.sigmoid()\nd = z.data\nd.mul_(2)\ny = z * x",
        "y = x + Variable(<like_x>)",
        "y = x + Variable(torch.FloatTensor(x * 2))",
        "y = x + Variable(torch.ones(w))",
    ],
    "EX401 EX402 EX403": [
        "z = <fresh>\nz[:, :2].<write>\ny = z",
        "z = <fresh>\nv = z[:, :2]\nv.<write>\ny = z",
        "z = <fresh>\nv = z.flatten(2)\nv += 1\ny = z",
        "z = <fresh>\nu, v = z.chunk(2, 1)\nv.mul_(2)\ny = z",
        "z = <fresh>\nz[..., :2] = z[..., :2] * 8\ny = z",
        "y = x * torch.arange(4).view(1, 4, 1, 1).repeat(b, 1, h, w)",
        "y = torch.arange(4).view(1, 4, 1, 1).repeat(b, 1, h, w) * x",
    ],
}

#: `<idiom>` stands for the idiom's lines, at that indentation.
SURROUNDINGS = [
    "<idiom>\nreturn y",
    "<idiom>\nreturn y",
    "<idiom>\nreturn y, x",
    "skip = x\n<idiom>\ny += 1\nreturn y, skip",
    "<idiom>\nreturn y.view(-1)",
    "y = x\nfor _ in range(2):\n    <idiom>\nreturn y",
    "if self.on:\n    <idiom>\nelse:\n    y = x\nreturn y",
    "try:\n    <idiom>\nexcept (ValueError, ZeroDivisionError):\n    y = -x\nreturn y",
    "with torch.no_grad():\n    <idiom>\nreturn y",
]

MODULE = """\
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.k, self.ratio, self.limit, self.on, self.nothing = 2, 0.7, math.inf, True, None
        self.table, self.calls, self.last = [0.5] * 4, 0, 0
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.grid = nn.Parameter(torch.randn(8, 12))
        self.register_buffer('total', torch.zeros(()))
        <constructor>

    def make(self, n: int):
        return <table>

    def counted(self):
        self.calls += 1
        return self.calls

    def forward(self, x):
        b, _, h, w = x.shape
        <body>
"""
