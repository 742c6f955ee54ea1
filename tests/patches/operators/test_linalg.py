import torch

from support import BATCH, IMAGE, SEQUENCE

OTHERS = [(1, 1, 4), (3, 31, 4), (2, 2, 4)]


def test_cdist(check):
    variants = {
        f"p={p}": lambda x, p=p: torch.cdist(x, x[:1].round(), p) for p in (0, 1, 2, 3, torch.inf)
    }
    exact = "donot_use_mm_for_euclid_dist"
    variants["exact"] = lambda x: torch.cdist(x, x, compute_mode=exact)
    variants["matmul"] = lambda x: torch.cdist(x[0], x[0] + 1, 2, "use_mm_for_euclid_dist")
    check(variants, (2, 6, 4), SEQUENCE, OTHERS)


def test_cdist_of_a_few_points_to_themselves(check):
    check({"same": lambda x: torch.cdist(x + 9, x + 9)}, (2, 6, 4), SEQUENCE, [(1, 9, 4)], 1e-5)


def test_inverse_and_solve(check):
    def matrix(x):  # the first pivot is zero
        return x.tanh() * (1 - torch.eye(3)) + 4 * torch.eye(3).roll(1, 0)

    variants = {
        "inverse": lambda x: matrix(x).inverse(),
        "1 x 1": lambda x: torch.inverse(x[0, :1, :1].exp()),
        "inv_ex": lambda x: tuple(torch.linalg.inv_ex(matrix(x)[:, 1:, :2])),
        "solve": lambda x: torch.linalg.solve(matrix(x)[0], x[..., :2]),
        "vectors": lambda x: torch.linalg.solve(matrix(x), x[:, 0]),
        "right": lambda x: torch.linalg.solve(matrix(x), x[:, :1], left=False),
    }
    graph = check(variants, (2, 3, 3), BATCH, [(1, 3, 3), (5, 3, 3)])
    assert {node.domain for node in graph.proto.graph.node} == {""}


def test_large_inverse(check):
    variants = {"large": lambda x: torch.linalg.inv(x + 30 * torch.eye(40))}
    assert check(variants, (2, 40, 40), BATCH, [(1, 40, 40)]).ops["Inverse"] == 1


def test_cosine_similarity_that_broadcasts(check):
    variants = {
        "along the axis": lambda x: torch.cosine_similarity(x, x[..., :1], 3),
        "fewer axes": lambda x: torch.cosine_similarity(x, x[0, 0], dim=1),
    }
    check(variants, (2, 4, 8, 12), IMAGE, [(3, 4, 5, 7)])
