"""Who has been erased, and when. A user stands here as a 64-bit hash, and never by their id."""

import io

import numpy as np
import polars as pl

from clickprior.arrays import Tokens
from clickprior.attributes.fields import Column
from clickprior_training.history.attachments import Attachments
from clickprior_training.history.distinct import id_tokens
from clickprior_training.history.table import History

USER_ID = Column("user", "id")
_COLUMNS = pl.Schema({"user": pl.UInt64, "erased_at": pl.Float64})


class Tombstones(Attachments):
    MARK = "erased"
    """The batch of the last erasure."""

    def __init__(self, history: History) -> None:
        super().__init__(history, "erased")
        found = [pl.DataFrame(schema=_COLUMNS)]
        for name in self.live():
            with self.open(name) as file:
                found.append(pl.read_ipc(file.read()))
        self._latest = pl.concat(found).group_by("user").max()

    @property
    def users(self) -> Tokens:
        return self._latest["user"].to_numpy()

    def erased_at(self, user_ids: pl.Series) -> pl.Series:
        """Null for a user who has not been."""
        if self._latest.is_empty():
            return pl.repeat(None, len(user_ids), dtype=pl.Float64, eager=True)
        users = pl.DataFrame({"user": id_tokens(user_ids, USER_ID)})
        return users.join(self._latest, on="user", how="left", maintain_order="left")["erased_at"]

    def add(self, users: Tokens, time: float) -> dict[str, int]:
        pl.DataFrame({"user": users, "erased_at": np.full(len(users), time)}).write_ipc(content := io.BytesIO())
        return self.attach("arrow", content.getbuffer())
