"""The names under which earlier releases stored weights."""

from collections.abc import Mapping

from torch import Tensor, nn

RENAMED = [
    ("backbone.linear.", "backbone.fm.linear."),
    ("backbone.gains.", "backbone.fm.gains."),
    ("backbone.gains.", "backbone.pairs.gains."),
    ("backbone.gains.", "backbone.stacked.gains."),
    ("backbone.first.", "backbone.mlp.first."),
    ("backbone.rest.", "backbone.mlp.rest."),
    ("history.worth", "history.weighting"),
    ("history.mood", "history.activity"),
]
"""How a name began, and how it begins now in the networks that have such a weight."""


def with_current_names(state: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    current = network.state_dict().keys()

    def current_name(name: str) -> str:
        candidates = (new + name.removeprefix(old) for old, new in RENAMED if name.startswith(old))
        return next((candidate for candidate in candidates if candidate in current), name)

    return {current_name(name): tensor for name, tensor in state.items()}
