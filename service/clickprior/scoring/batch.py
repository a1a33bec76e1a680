"""Some requests that are scored together, by one model."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from clickprior.arrays import Array
from clickprior.attributes.fields import SideValues
from clickprior.errors import FieldError
from clickprior.scoring.ad_cache import AdCache
from clickprior.scoring.request import ScoringRequest


class Batch(NamedTuple):
    """The requests' ads are end to end."""

    requests: Sequence[ScoringRequest]
    viewers: SideValues
    ads: AdCache
    ad_rows: Array
    owners: Array  # each ad's request

    @classmethod
    def of(cls, requests: Sequence[ScoringRequest], ads: AdCache) -> Self:
        """Raises `FieldError` for a value that the model cannot read."""
        try:
            viewers = ads.model.features.viewer_side.read(
                [{"user": request.user, "context": request.context} for request in requests]
            )
        except FieldError as error:
            raise FieldError(error.problem, *error.where[1:]) from None
        ad_rows = ads.rows([request.ads for request in requests])
        owners = np.arange(len(requests)).repeat([len(request.ads) for request in requests])
        return cls(requests, viewers, ads, ad_rows, owners)
