"""Why a request got its scores: each count's prior and posterior, and each id's share of VELF's prior."""

from typing import Any

from clickprior.arrays import Floats
from clickprior.attributes.values import as_text
from clickprior.counts.cells import CLICKS, IMPRESSIONS
from clickprior.counts.keys import Key, describe
from clickprior.features.counts import CountEncoder
from clickprior.schemas import CountExplanation, Explanation
from clickprior.scoring.pipeline import Gathered
from clickprior.scoring.request import ScoringRequest


def explain(request: ScoringRequest, gathered: Gathered) -> tuple[Explanation, list[Explanation]]:
    model, counts = gathered.candidates.model, gathered.readings.counts
    features = model.features
    user_gate, ad_gates = model.gates(
        gathered.viewers, gathered.candidates.attributes(gathered.slots), gathered.readings
    )

    def one(party: Any, gate: float, encoder: CountEncoder, readings: Floats) -> Explanation:
        party_id = as_text(party.get("id"))
        return Explanation(id=party_id, prior_share=1 - gate, counts=_counts(encoder, features.keys.names, readings))

    sent = [gathered.candidates.inline[slot] for slot in gathered.slots]
    ads = [one(ad, ad_gates[row], features.pair_counts, counts[row]) for row, ad in enumerate(sent)]
    return one(request.user, user_gate[0], features.viewer_counts, counts[0]), ads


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
