"""Each vectorised formula against a plain loop over one example."""

from itertools import combinations

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from clickprior_training.network.backbones import BACKBONES, wide_deep
from clickprior_training.network.backbones.base import Embeddings, Shape
from clickprior_training.network.memory import Dictionaries
from clickprior_training.network.velf import VelfIds, divergence_from

SHAPE = Shape([3, 2, 2], 8, [6, 5])
ROWS = [torch.tensor([[9, 4, 5]]), torch.tensor([[8, 6]]), None]


def whole(split, v):
    return torch.cat([layer.weight for layer in split], 1) @ v.flatten() + split[1].bias


def pairs(v):
    return [v[i] * v[j] for i, j in combinations(range(len(v)), 2)]


def gained(layer, v):
    return torch.cat(list(layer.gains))[:, None] * v


def deep(model, v):
    return model.mlp.rest(whole(model.mlp.first, v))


def afm(model, v):
    products = pairs(gained(model.stacked, v))
    attention = torch.softmax(torch.cat([model.attention(pair) for pair in products]), 0)
    return whole(model.linear, v) + sum(a * pair for a, pair in zip(attention, products, strict=True)) @ model.p


def ffm(model, v):
    towards = gained(model.stacked, v).reshape(len(v), len(v), -1)
    return whole(model.linear, v) + sum(towards[i, j] @ towards[j, i] for i, j in combinations(range(len(v)), 2))


def deep_crossing(model, v):
    x = v.flatten()
    for first, _, second in model.units:
        x = torch.relu(x + second.weight @ torch.relu(first.weight @ x + first.bias) + second.bias)
    return model.out(x)


def dcn_v2(model, v):
    x = v.flatten()
    for down, up in model.crosses:
        x = v.flatten() * (up.weight @ down.weight @ x + up.bias) + x
    return model.out(x) + deep(model, v)


def wide(model, v):
    crosses = sum(model.crosses.weight[user * wide_deep.STRIDE + ad] for user in (0, 4, 5) for ad in (0, 6))
    return whole(model.linear, v) + crosses * wide_deep.CROSS_SCALE + deep(model, v)


PLAIN = {
    "lr": lambda model, v: whole(model.linear, v),
    "fm": lambda model, v: whole(model.fm.linear, v) + sum(pairs(gained(model.fm, v))).sum(),
    "deepfm": lambda model, v: whole(model.fm.linear, v) + sum(pairs(gained(model.fm, v))).sum() + deep(model, v),
    "nfm": lambda model, v: whole(model.linear, v) + model.deep(sum(pairs(gained(model.pairs, v)))),
    "afm": afm,
    "ffm": ffm,
    "deep_crossing": deep_crossing,
    "dcn_v2": dcn_v2,
    "wide_deep": wide,
}


@pytest.mark.parametrize("name", BACKBONES)
@torch.no_grad()
def test_backbone(name):
    torch.manual_seed(0)
    model = BACKBONES[name](SHAPE).double().eval()
    for weight in model.state_dict().values():
        weight.normal_(std=0.4)
    sides = [
        torch.randn(rows, fields, model.size).double()
        for rows, fields in zip((4, 4, 4), SHAPE.side_fields, strict=True)
    ]
    rows = [ROWS[0].expand(4, -1), ROWS[1].expand(4, -1), None]
    found = model.finish([model.precompute(Embeddings(index, v, rows[index])) for index, v in enumerate(sides)])
    expected = [PLAIN[name](model, torch.cat([sides[0][ad], sides[1][ad], sides[2][ad]])) for ad in range(4)]
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_dictionary_is_a_weighted_sum_of_values():
    memory, weights = Dictionaries(2, 3, 4), torch.randn(1, 6)
    expected = [sum(weights[0, key] * memory.values[key, 0] for key in range(3 * f, 3 * f + 3)) for f in range(2)]
    torch.testing.assert_close(memory(weights)[0], torch.stack(expected))


def test_kl_divergence():
    q, p = Normal(torch.randn(5), torch.rand(5) + 0.1), Normal(torch.randn(5), torch.rand(5) + 0.1)
    torch.testing.assert_close(
        divergence_from((q.loc - p.loc) / p.scale, torch.log(q.scale / p.scale)), kl_divergence(q, p)
    )


def test_velf_samples_in_training_and_gates_in_serving():
    ids, attributes, rows = VelfIds(2, 4), torch.randn(1, 2, 4).expand(3, -1, -1), torch.arange(3)
    ids.offsets.grow(3), ids.log_spreads.grow(3)
    ids.offsets.weight[1:], ids.frequency = 1.0, torch.tensor([0.0, 2.0, 1e6])
    served, gate = ids.eval()(rows, attributes)
    assert gate[:, 0].tolist() == pytest.approx([0, 0.5, 1], abs=1e-4)
    torch.testing.assert_close(served - served[0], gate.expand(-1, 4))
    assert not torch.equal(ids.train()(rows, attributes)[0], ids(rows, attributes)[0])
    assert ids.penalty > 0
