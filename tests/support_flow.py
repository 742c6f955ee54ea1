"""Models whose Python decides by sizes or values. Each takes a (batch, length, 4) tensor."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import nn

#: By name: the model, and the control-flow operator that its graph needs.
PROGRAMS = {}


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.conv = nn.Conv1d(4, 4, 3, padding=1)
        self.cell = nn.LSTMCell(4, 4)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.table = nn.Parameter(torch.randn(9, 4))
        self.register_buffer("rates", torch.rand(4))
        self.extend(8)

    def extend(self, length):
        self.capacity = length
        self.register_buffer("angles", torch.arange(length)[:, None] * self.rates, persistent=False)


def program(operator):
    def register(forward):
        PROGRAMS[forward.__name__] = type(forward.__name__, (Base,), {"forward": forward}), operator
        return forward

    return register


@program("If")
def two_modules(self, x):
    if x.shape[1] > 8:
        y = self.a(x)
        y.relu_()
    else:
        y = self.b(x[:, ::2])
    return y.softmax(1) + y.shape[1]


@program("If")
def early_returns(self, x):
    if x.shape[1] < 3:
        return self.a(x), x.sum()
    x = self.b(x)
    if x.shape[1] % 2 == 1 and x.shape[0] > 1:
        return x[:, 1:], x.mean()
    return x * 2, x.max()


@program("If")
def nested_return(self, x):
    if x.shape[1] > 4:
        x = self.a(x)
        if x.mean() > 0.1:
            return x[:, :2]
        x = x.tanh()
    return self.b(x)


@program("If")
def chain_of_elifs(self, x):
    length = x.size(1)
    if length == 1:
        y = x.expand(-1, 2, -1)
    elif 2 <= length < 7:
        y = self.a(x)
    elif length in (9, 10):
        y = F.avg_pool1d(x.transpose(1, 2), 2).transpose(1, 2)
    else:
        y = torch.cat([x, x], 1)
    return self.conv(y.transpose(1, 2))


@program("If")
def invalid_on_the_example(self, x):
    if x.shape[1] == 9:
        return x * self.table
    return x + F.interpolate(self.table.T[None], size=x.shape[1], mode="linear").transpose(1, 2)


@program("If")
def invalid_elsewhere(self, x):
    return x + self.table[:6] if x.shape[1:] == (6, 4) else self.a(x)


@program("If")
def best_if_many(self, x):
    values = x[x > 0]
    if len(values) > 60:
        values = values.topk(60).values
    return values * 2


@program("If")
def guarded_by_emptiness(self, x):
    large = x[x > 2.2]
    if large.numel() > 0 and large.max() > 2.5:
        x = x / large.mean()
    return x


@program("If")
def on_values(self, x):
    noisy = x.mean().item() > 0 or x.std() > 1.2
    if not noisy:
        x = self.a(x).median(1, keepdim=True).values
    return self.b(x)


@program("If")
def experts(self, x):
    x = x.flatten(0, 1)
    choice, out = x[:, :3].argmax(1), torch.zeros_like(x)
    for number, layer in enumerate(self.layers):
        mine = choice == number
        if not mine.any():
            continue
        out[mine] = layer(x[mine])
    return out


@program("If")
def early_exit(self, x):
    for layer in self.layers:
        x = layer(x)
        if x.mean() > 0:
            break
    else:
        x = x * 3
    return x


@program("If")
def growing_table(self, x):
    if x.shape[1] > self.capacity:
        self.extend(x.shape[1])
    return x * self.angles[: x.shape[1]].cos()


@program("If")
def padded_and_cropped(self, x):
    length = x.shape[1]
    if length % 4:
        extra = 4 - length % 4
        x = self.a(F.pad(x, (0, 0, 0, extra)))
    x = x.reshape(x.shape[0], -1, 16).softmax(-1).reshape(x.shape[0], -1, 4)
    if length % 4:
        x = self.b(x[:, :-extra])
    return x


@dataclasses.dataclass
class Features:
    low: torch.Tensor
    more: dict


@program("If")
def in_containers(self, x):
    features, extras = Features(x, {"high": x * 2}), [x.mean(1)]
    if x.shape[1] > 7:
        features.low = self.a(x[:, 3:])
        features.more["high"] += 1
        extras.append(x[:, 7])
    return features.low, features.more["high"], torch.stack(extras)


@program("Loop")
def recurrence(self, x):
    h = c = x.new_zeros(x.shape[0], 4)
    outputs = []
    for t in range(x.size(1)):
        h, c = self.cell(x[:, t], (h, c))
        outputs.append(h)
    return torch.stack(outputs, dim=1), c


@program("Loop")
def state_starts_as_none(self, x):
    state, outputs = None, []
    for frame in x.unbind(1):
        state = self.cell(frame, state)
        outputs += [state[0].unsqueeze(1)]
    return self.a(torch.cat(outputs, 1))


@program("Loop")
def comprehension(self, x):
    return torch.stack([self.a(item) / item.abs().max() for item in x])


@program("Loop")
def filtered(self, x):
    rows = [row * i for i, row in enumerate(x[0]) if i == 0 or row.sum() > 0]
    return torch.stack(rows), sum(self.a(row) for row in x[0]) / len(rows)


@program("Loop")
def filled_in_place(self, x):
    out, total, weight = torch.zeros_like(x), 0, 1.0
    for t in reversed(range(x.shape[1])):
        total = total + weight * x[:, t]
        weight *= 0.9
        out[:, t] = total
    return out


@program("Loop")
def tiles(self, x):
    x, parts = x.transpose(1, 2), []
    for start in range(0, x.shape[2], 4):
        parts.append(self.conv(x[:, :, start : start + 4]))
    return torch.cat(parts, dim=-1)


@program("Loop")
def overlapping_tiles(self, x):
    x = F.pad(x.transpose(1, 2), (0, 3))
    width = x.shape[2]
    starts = [*range(0, width - 4, 3), width - 4]
    total, count = torch.zeros_like(x), torch.zeros_like(x)
    for start in starts:
        total[..., start : start + 4].add_(self.conv(x[..., start : start + 4]))
        count[..., start : start + 4] += 1
    return total / count


@program("Loop")
def grid_of_tiles(self, x):
    out = x.new_zeros(x.shape)
    for i in range(x.shape[0]):
        for j in range(math.ceil(x.shape[1] / 4)):
            end = min(4 * j + 4, x.shape[1])
            out[i, 4 * j : end] = self.a(x[i, 4 * j : end]).softmax(0)
    return out


@program("Loop")
def chunks(self, x):
    return torch.cat([part.softmax(1) for part in torch.split(x, 4, dim=1)], 1)


@program("Loop")
def stops_early(self, x):
    h, seen = x[:, 0], []
    for t in range(x.shape[1]):
        h = h + self.a(x[:, t]).abs()
        seen.append(h)
        if h.mean() > 2:
            break
    return torch.stack(seen), t * h


@program("Loop")
def returns_from_a_loop(self, x):
    for a, b in zip(x[0], x[-1].flip(0), strict=True):
        if (a * b).sum() > 1:
            return self.a(a)
    return x.mean((0, 1))


@program("Loop")
def until_small(self, x):
    steps = 0
    while x.abs().max() > 0.3 and steps < 20:
        x = x * 0.5
        steps += 1
    return x + steps


@program("Loop")
def halved_while_long(self, x):
    x = x.transpose(1, 2)
    while x.shape[-1] > 3:
        x = self.conv(F.avg_pool1d(x, 2))
    return x


@program("Loop")
def converges(self, x):
    y = x
    for _ in range(100):
        previous, y = y, torch.tanh(self.a(y) * 0.3 + x)
        if (y - previous).abs().max() < 1e-2:
            break
    return y


@program("Loop")
def feeds_on_its_list(self, x):
    states, grown = [x[:, 0]], x[:, :1]
    for t in range(1, x.shape[1]):
        step = states[-1] if t % 2 else self.a(states[-1])
        states.append(step + x[:, t] + grown.mean(1))
        grown = torch.cat([grown, step[:, None]], 1)
    return torch.stack(states, 1), grown


@program("Loop")
def layers_of_state(self, x):
    states = [x.new_zeros(x.shape[0], 4) for _ in self.layers]
    for frame in x.transpose(0, 1):
        for depth, layer in enumerate(self.layers):
            frame = states[depth] = torch.tanh(layer(frame) + states[depth])
    return frame


@program("If")
def mask_or_none(self, x):
    mask = None
    if x.shape[1] % 4:
        x = F.pad(x, (0, 0, 0, 4 - x.shape[1] % 4))
        mask = x == 0
    y = self.a(x)
    if mask is not None:
        y = y.masked_fill(mask, -9)
    return y.softmax(1)


@program("If")
def pick_module(self, x):
    layer = self.a if x.shape[1] > 7 else self.b
    return layer(x)


@program("Loop")
def bidirectional(self, x):
    outs = []
    h = x[:, 0] * 0
    for t in range(x.shape[1] - 1, -1, -1):
        h = self.a(h) + x[:, t]
        outs.insert(0, h)
    return torch.stack(outs, 1)


@program("Loop")
def cat_none(self, x):
    out = None
    for f in x.split(1, dim=1):
        y = self.a(f)
        out = y if out is None else torch.cat((out, y), 1)
    return out


@program("Loop")
def first_turn(self, x):
    for t, f in enumerate(torch.unbind(x, dim=1)):
        if t == 0:
            h = f
        else:
            h = self.a(h)
            h += f
    return h


@program("Loop")
def per_item_masks(self, x):
    out = []
    for row in x:
        keep = row[row[:, 0] > 0]
        if keep.shape[0] == 0:
            out.append(row.new_zeros(4))
            continue
        out.append(self.a(keep).max(0).values)
    return torch.stack(out)


@program("Loop")
def mask_loop(self, x):
    out = torch.zeros_like(x[0])
    for i in (x[0, :, 0] > 0).nonzero().flatten().tolist():
        out[i] = self.a(x[0, i])
    return out


def strongest(row, count):
    values = row[row[:, 0] > 0, 0]
    if len(values) <= count:
        return values.sum(), row[0]
    return values.topk(count).values.sum(), row[-1]


@program("Loop")
def unzipped_pairs(self, x):
    totals, rows = list(zip(*[strongest(row, 2) for row in x]))  # noqa: B905
    return torch.stack(rows) * torch.stack(totals)[:, None]


@program("Loop")
def unzipped_generator(self, x):
    lows, highs = zip(*((self.a(f), self.b(f)) for f in x.unbind(1)), strict=True)
    return torch.stack(lows, 1) + torch.stack(highs, 1).flip(1)


@program("Loop")
def growing_tuples(self, x):
    history, state = [(x[:, 0], 1)], x[:, 0]
    for t in range(x.shape[1]):
        state = self.a(state).tanh() + x[:, t]
        history.append((state, t))
    total = history[-1][0] * len(history)
    for earlier, weight in history:
        total = total + earlier * weight
    return total
