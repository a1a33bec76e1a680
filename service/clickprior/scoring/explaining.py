"""Why a request got its scores: each count's prior and posterior, and each id's share of VELF's prior."""

import math

from clickprior.arrays import Array
from clickprior.attributes.fields import Record
from clickprior.attributes.values import as_text
from clickprior.counts.cells import LIFETIME, lifetime_totals
from clickprior.counts.keys import Keys, describe
from clickprior.features.counts import CountEncoder
from clickprior.schemas import CountExplanation, Explanation
from clickprior.scoring.pipeline import ScoredBatch


def explain(scored: ScoredBatch) -> tuple[Explanation, list[Explanation]]:
    """The user and the ads of a batch of one request."""
    batch, cells, model = scored.batch, scored.cells, scored.batch.ads.model
    assert cells is not None
    features = model.features
    user_gate, ad_gates = model.gates(batch.viewers, batch.ads.values(batch.ad_rows), scored.readings)

    def one(party: Record, gate: float, encoder: CountEncoder, own: Array) -> Explanation:
        party_id = as_text(party.get("id"))
        return Explanation(id=party_id, prior_share=1 - gate, counts=_counts(encoder, features.keys, own))

    sent = [batch.ads.sent[row] for row in batch.ad_rows]
    ads = [one(ad, ad_gates[place], features.pair_counts, cells[:, place]) for place, ad in enumerate(sent)]
    return one(batch.requests[0].user, user_gate[0], features.viewer_counts, cells[:, 0]), ads


def _counts(encoder: CountEncoder, keys: Keys, cells: Array) -> list[CountExplanation]:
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
                impressions=impressions if known else None,
                clicks=clicks if known else None,
                prior=(prior.alpha, prior.beta),
                posterior=(prior.alpha + successes, prior.beta + evidence - successes),
            )
        )
    return explained
