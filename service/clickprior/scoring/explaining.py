"""Why a request got its scores: each count's prior and posterior, and each id's share of VELF's prior."""

from clickprior.arrays import Floats
from clickprior.attributes.fields import Record
from clickprior.attributes.values import as_text
from clickprior.counts.cells import CLICKS, IMPRESSIONS
from clickprior.counts.keys import Key, describe
from clickprior.features.counts import CountEncoder
from clickprior.schemas import CountExplanation, Explanation
from clickprior.scoring.pipeline import ScoredBatch


def explain(scored: ScoredBatch) -> tuple[Explanation, list[Explanation]]:
    """The user and the ads of a batch of one request."""
    batch, counts, model = scored.batch, scored.readings.counts, scored.batch.ads.model
    features = model.features
    user_gate, ad_gates = model.gates(batch.viewers, batch.ads.values(batch.ad_rows), scored.readings)

    def one(party: Record, gate: float, encoder: CountEncoder, readings: Floats) -> Explanation:
        party_id = as_text(party.get("id"))
        return Explanation(id=party_id, prior_share=1 - gate, counts=_counts(encoder, features.keys.names, readings))

    sent = [batch.ads.sent[row] for row in batch.ad_rows]
    ads = [one(ad, ad_gates[place], features.pair_counts, counts[place]) for place, ad in enumerate(sent)]
    return one(batch.requests[0].user, user_gate[0], features.viewer_counts, counts[0]), ads


def _counts(encoder: CountEncoder, keys: list[Key], readings: Floats) -> list[CountExplanation]:
    explained = []
    for prior in encoder.priors:
        shown, clicks = readings[keys.index(prior.key), [IMPRESSIONS, CLICKS]].tolist()
        explained.append(
            CountExplanation(
                key=describe(prior.key),
                impressions=shown if shown >= 0 else None,
                clicks=clicks if shown >= 0 else None,
                prior=(prior.alpha, prior.beta),
                posterior=(prior.alpha + clicks, prior.beta + max(shown, 0) - clicks),
            )
        )
    return explained
