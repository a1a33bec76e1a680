"""The pointer: which versions are in use, and which were."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from clickprior.models.manifest import Name
from clickprior.schemas import Hold, TrialRole
from clickprior.store.trials import Trial

DEFAULT_SHARES = {"canary": 0.05, "shadow": 0.1}
_KEPT_EARLIER = 20


class Pointer(BaseModel):
    format_version: Literal[1] = 1
    live: Name | None = None
    earlier: list[Name] = []  # live before, oldest first: rollback takes the last
    shadow: Name | None = None
    shadow_share: float = Field(0.1, ge=0, le=1)
    shadow_since: float | None = None  # the start of its comparison with the live version
    canary: Name | None = None
    canary_share: float = Field(0.0, ge=0, le=1)
    canary_since: float | None = None
    hold: Hold | None = None

    @property
    def rollback_target(self) -> str | None:
        return self.earlier[-1] if self.earlier else None

    def roles(self, version: str) -> list[str]:
        """A version that has any must be kept.

        >>> Pointer(canary="b", canary_share=0.004).roles("b")
        ['canary 0.4%']
        """
        named = {
            "live": self.live,
            f"canary {100 * self.canary_share:g}%": self.canary,
            f"shadow {100 * self.shadow_share:g}%": self.shadow,
            "rollback target": self.rollback_target,
        }
        return [role for role, holder in named.items() if holder == version]

    def trials(self) -> list[Trial]:
        if self.live is None:
            return []
        canary = [Trial("canary", self.canary, self.live, self.canary_since)] if self.canary else []
        shadow = [Trial("shadow", self.shadow, self.live, self.shadow_since)] if self.shadow else []
        return canary + shadow

    def promoted(self, version: str) -> Self:
        earlier = [name for name in [*self.earlier, self.live] if name and name != version][-_KEPT_EARLIER:]
        ended = {role: None for role in ("shadow", "canary") if getattr(self, role) == version}
        return self.model_copy(update={"live": version, "earlier": earlier, **ended})

    def trying(self, role: TrialRole, version: str | None, share: float) -> Self:
        return self.model_copy(update={role: version, f"{role}_share": share})

    def dated(self, before: Pointer, now: float) -> Self:
        """A comparison starts again when either of its versions changes.

        A canary's does when its share changes too, or the two versions would have unlike mixtures of hours.
        """
        same_canary = (self.live, self.canary, self.canary_share) == (before.live, before.canary, before.canary_share)
        same_shadow = (self.live, self.shadow) == (before.live, before.shadow)
        canary_since = before.canary_since if same_canary else now
        shadow_since = before.shadow_since if same_shadow else now
        starts = {
            "canary_since": canary_since if self.canary else None,
            "shadow_since": shadow_since if self.shadow else None,
        }
        return self.model_copy(update=starts)
