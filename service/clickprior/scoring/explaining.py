"""Why a request got its scores: what moved each, each count's prior and posterior, and each id's share of its prior."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from clickprior.arrays import Array
from clickprior.attributes.fields import Record, Source
from clickprior.attributes.values import as_text, as_user_id
from clickprior.counts.cells import LIFETIME, lifetime_totals
from clickprior.counts.keys import Key, Keys, describe
from clickprior.features.counts import CountEncoder
from clickprior.schemas import AdExplanation, CountExplanation, Explanation, Factor
from clickprior.scoring.attribution import POSITION, TIME, Attribution, Input, Revealer, attribute
from clickprior.scoring.batch import Batch
from clickprior.scoring.pipeline import ScoredBatch
from clickprior.store import catalogue

LEAST_LOGIT = 1e-6
"""An input that moved a score by less is not listed."""
Values = Mapping[Input, str | None]


class Explained(NamedTuple):
    base_score: float
    user: Explanation
    ads: list[AdExplanation]


async def explain(scored: ScoredBatch) -> Explained:
    """The user and the ads of a batch of one request."""
    assert scored.details and scored.beliefs
    batch, model, (cells, entries) = scored.batch, scored.batch.ads.model, scored.details
    features = model.features
    sent = list(map(batch.requests[0].ad, range(len(entries))))
    whole = [catalogue.merged(catalogue.parse_attributes(entry), ad) for entry, ad in zip(entries, sent, strict=True)]
    ad_values = features.ad_side.read([{"ad": ad} for ad in whole], stored=True)
    user_gate, ad_gates = model.gates(batch.viewers, ad_values, scored.readings)
    values = _values(batch, whole, sent)
    attribution = await asyncio.to_thread(attribute, Revealer(scored, ad_values))
    user = Explanation(
        id=as_user_id(batch.requests[0].user.get("id")),
        prior_share=1 - user_gate[0],
        counts=_counts(features.viewer_counts, features.keys, cells[:, 0], values[0]),
    )
    ads = [
        AdExplanation(
            id=as_text(ad.get("id")),
            prior_share=1 - ad_gates[place],
            counts=_counts(features.pair_counts, features.keys, cells[:, place], values[place]),
            interval=scored.beliefs.interval(place),
            factors=_factors(attribution, place, values[place]),
        )
        for place, ad in enumerate(sent)
    ]
    return Explained(1 / (1 + math.exp(-attribution.base_logit)), user, ads)


def _values(batch: Batch, ads: Sequence[Record], sent: Sequence[Record]) -> list[Values]:
    """For each ad, what the model was given, as text."""
    request, features = batch.requests[0], batch.ads.model.features
    columns = [column for side in features.spec.fields.sides for column in side.columns]
    shared = {
        TIME: f"{datetime.fromtimestamp(request.time, UTC):%a %H:%M} UTC",
        POSITION: _text(request.position),
    }
    found: list[Values] = []
    for ad, as_sent in zip(ads, sent, strict=True):
        records: dict[Source, Record] = {**batch.viewer_records[0], "ad": ad, "pair": as_sent}
        values = {Input("attribute", str(each)): _text(records[each.source].get(each.name)) for each in columns}
        for key in features.keys.names:
            values[Input("count", describe(key))] = " × ".join(part or "–" for part in _of_key(key, values))
        found.append(shared | values)
    return found


def _text(value: object) -> str | None:
    """A list is shown as its items, without their weights."""
    if isinstance(value, list | dict):
        return ", ".join(filter(None, map(_text, value))) or None
    if isinstance(value, float) and not abs(value) < 2**53:  # a fine number, though no id
        return repr(value)
    return as_text(value) or None


def _of_key(key: Key, values: Values) -> list[str | None]:
    return [values.get(Input("attribute", name)) for name in key]


def _factors(attribution: Attribution, place: int, values: Values) -> list[Factor]:
    factors = [
        Factor(kind=each.kind, name=each.name, value=values.get(each), logit=logits[place])
        for each, logits in attribution.logits.items()
        if abs(logits[place]) >= LEAST_LOGIT
    ]
    return sorted(factors, key=lambda factor: -abs(factor.logit))


def _counts(encoder: CountEncoder, keys: Keys, cells: Array, values: Values) -> list[CountExplanation]:
    explained = []
    for prior in encoder.priors:
        key = keys.names.index(prior.key)
        impressions, clicks = lifetime_totals(cells[key], shared=not keys.table["personal"][key])
        known = not math.isnan(impressions)
        evidence = max(cells[key]["impressions"][LIFETIME], 0) if known else 0
        successes = min(max(cells[key]["clicks"][LIFETIME], 0), evidence)
        explained.append(
            CountExplanation(
                key=describe(prior.key),
                values=_of_key(prior.key, values),
                impressions=impressions if known else None,
                clicks=clicks if known else None,
                prior=(prior.alpha, prior.beta),
                posterior=(prior.alpha + successes, prior.beta + evidence - successes),
            )
        )
    return explained
