"""Deep and cross network, version 2 (Wang et al., 2021), in its parallel, low-rank form."""

from torch import Tensor, nn

from clickprior_training.network.backbones.base import Backbone, Shape, Share, SplitLinear, mlp, stack, total

LAYERS, RANK = 2, 64


class DCNv2(Backbone):
    """logit = wᵀx + MLP(x₀), after the cross layers x ← x₀ ⊙ (UVx + b) + x."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        width = shape.fields * shape.size
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, RANK, bias=False), nn.Linear(RANK, width)) for _ in range(LAYERS)
        )
        self.out = nn.Linear(width, 1)
        self.first = SplitLinear(shape, shape.hidden[0])
        self.rest = mlp(shape.hidden)

    def share(self, part: int, v: Tensor, rows: Tensor | None) -> Share:
        return v, self.first(part, v)

    def forward(self, shares: list[Share]) -> Tensor:
        x = x0 = stack(shares).flatten(1)
        for cross in self.crosses:
            x = x0 * cross(x) + x
        logit: Tensor = self.out(x) + self.rest(total([share[1:] for share in shares])[0])
        return logit
