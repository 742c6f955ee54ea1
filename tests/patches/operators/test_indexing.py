import torch

from support import IMAGE

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 1, 2), (3, 4, 13, 40)]


def test_a_count_of_repeats_from_a_size(check):
    variants = {
        "batch": lambda x: x.repeat_interleave(x.shape[0], 0),
        "last": lambda x: torch.repeat_interleave(x[:, :, :1], x.shape[2], dim=-1),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS)


def test_a_number_of_boundaries_from_a_size(check):
    def buckets(**options):
        return lambda x: torch.bucketize((9 * x).round(), pairs(x, 3) - 3.0, **options)

    check({"left": buckets(), "right": buckets(right=True)}, EXAMPLE, IMAGE, OTHERS)


def test_repeats_and_lookups(check):
    variants = {
        "a later -1": lambda x: (x[0, 0].repeat_interleave(2, dim=-1), x.softmax(-1)),
        "counts": lambda x: x.repeat_interleave((x[0, 0, 0].abs() * 2).long(), -1),
        "masked_select": lambda x: x[0, 0, 0].masked_select(x[0, 0] > 0),
        "take_along_dim": lambda x: x.take_along_dim(x[:1].argmax(2, keepdim=True), 2),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS, diagnose=False)


def pairs(x, axis):
    return torch.arange(x.shape[axis], device=x.device) // 2


def test_negative_entries_among_several_index_tensors(check):
    lookups = {
        "first": lambda x, i: x[i * 0, i],
        "apart": lambda x, i: x[i, :, None, i - 1],
        "last": lambda x, i: x[..., i, i - 1],
        "added": lambda x, i: x.index_put((i * 0, i), x[0, 0] + 1, accumulate=True),
    }
    example = [(2, 3, 4), torch.tensor([1, -1, 1, 0])]
    others = [[(3, 5, 6), torch.tensor([-2, 2, 0, -1])]]
    check(lookups, example, [{0: "a", 1: "b", 2: "c"}, None], others, diagnose=False)
