import torch
import torch.nn.functional as F
from torch import nn

from support import SEQUENCE, assert_exports, randomized

LENGTHS = [(1, 1, 8), (3, 11, 8), (2, 4, 8)]


class Attentions(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = nn.MultiheadAttention(8, 2, batch_first=True)
        self.extras = nn.MultiheadAttention(8, 2, 0, False, True, True, kdim=4, vdim=3)

    def forward(self, x):
        places = torch.arange(x.shape[1])
        future, padding = places > places[:, None], (x[..., 0] > 0) & (places > 0)
        each_head = (x @ x.transpose(1, 2)).repeat(2, 1, 1)
        first = x.transpose(0, 1)
        return [
            self.plain(x, x, x, need_weights=False)[0],
            self.plain(x, x, x, padding, attn_mask=future),
            self.plain(x, x, x, attn_mask=each_head, average_attn_weights=False),
            self.plain(x, x, x, attn_mask=future, need_weights=False, is_causal=True)[0],
            self.plain(x[0], x[-1], x[-1], padding[0]),
            self.extras(first[:1], first[..., :4], first[..., :3], padding),
        ]


def test_multi_head_attention(exporter):
    assert_exports(randomized(Attentions()), (2, 6, 8), exporter, SEQUENCE, LENGTHS)


def test_multi_head_attention_at_opset_11():
    assert_exports(randomized(Attentions()), (2, 6, 8), "tracer", SEQUENCE, LENGTHS, opset=11)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return self.net(x, x.sin(), src_mask=mask, tgt_mask=mask)


def test_transformer(exporter):
    assert_exports(randomized(Transformer()), (2, 6, 8), exporter, SEQUENCE, LENGTHS)


def test_scaled_dot_product_attention(check):
    attend = F.scaled_dot_product_attention

    def allowed(x):  # which leaves some queries no key
        return (x[:, :1, :, :1] > 0) & (x[:, :1, None, :, 1] > -1)

    def bias(x):
        return torch.zeros_like(allowed(x), dtype=x.dtype).masked_fill(~allowed(x), -torch.inf)

    variants = {
        "boolean mask": lambda x: attend(x, x, x, allowed(x)),
        "additive mask": lambda x: attend(x, x, x, bias(x)),
        "grouped": lambda x: attend(x, x[:, :2], x[:, 2:], enable_gqa=True),
        "three axes": lambda x: attend(x[0], x[0], x[0], is_causal=True, scale=0.3),
    }
    check(variants, (2, 4, 5, 3), {2: "length"}, [(2, 4, 9, 3)], diagnose=False)
