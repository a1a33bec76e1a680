"""How much an ad's content draws clicks, by a logistic regression over ads, with a normal prior on each kind of term.

    logit of an ad's rate = its categories' terms + its text's terms + direction · vector + a term of its own

Only the content's terms are kept. The others are there so that a word gets no credit for its campaign, and so that a
text counts as one witness however many ads and impressions have it. Each prior's precision follows from the evidence
(MacKay, 1992).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, logit

from clickprior.arrays import Array, join, take
from clickprior.attributes.content import KINDS
from clickprior.attributes.fields import SideValues
from clickprior_training.fit.learner import Learner
from clickprior_training.logs.rows import Rows
from clickprior_training.replay.dataset import Dataset
from clickprior_training.replay.scoring import distinct

MOST_ADS, MOST_ROWS = 100_000, 5_000_000
ROUNDS, FIRST_PRECISION, LEAST_PRECISION, MOST_PRECISION = 8, 25.0, 0.1, 1e5
OUTLIER = 3.0
"""In standard deviations."""


class Ads(NamedTuple):
    values: SideValues
    shown: Array
    clicks: Array


class Design(NamedTuple):
    """[ads, terms]: the sparse terms, and then the dense ones."""

    sparse: sparse.csr_array
    dense: Array
    kinds: Array  # of each term. The terms of one kind share a prior

    def times(self, terms: Array) -> Array:
        found: Array = self.sparse @ terms[: self.sparse.shape[1]] + self.dense @ terms[self.sparse.shape[1] :]
        return found

    def transposed_times(self, values: Array) -> Array:
        return np.concatenate([values @ self.sparse, values @ self.dense])


def fit_appeal(learner: Learner, dataset: Dataset, stop: int) -> None:
    """On the rows before `stop`. Where those are only the end of a longer history, the parent's fit stays."""
    appeal, side = learner.network.appeal, learner.features.ad_side
    if appeal is None or dataset.earlier_rows:
        return
    ads = _totals(dataset.latest_chunks(stop, MOST_ROWS))
    inputs = learner.features.ad(ads.values)
    is_term = (inputs.items > 0) & np.array([column.is_text for column in side.lists], bool)[:, None]
    rows, firsts, places = np.unique(inputs.items[is_term], return_index=True, return_inverse=True)
    blocks = [sparse.coo_array((inputs.weights[is_term], (is_term.nonzero()[0], places)), (len(ads.shown), len(rows)))]
    kinds = [(ads.values.items[is_term][firsts] & np.uint64(KINDS)).astype(int)]
    for index, tokens in enumerate([*ads.values.tokens.T[1:], _wholes(ads.values)]):
        values = np.unique(tokens, return_inverse=True)[1]
        blocks.append(sparse.coo_array((np.ones(len(values), np.float32), (np.arange(len(values)), values))))
        kinds.append(np.full(values.max() + 1, KINDS + index))
    sizes = [*(column.size for column in side.vectors), len(side.vectors)]
    kinds.append(KINDS + len(side.tokens) + np.arange(len(sizes)).repeat(sizes))

    terms = _regression(Design(sparse.hstack(blocks).tocsr(), inputs.vectors, np.concatenate(kinds)), ads)
    table = np.zeros(appeal.terms.weight.shape, np.float32)
    table[rows, 0] = terms[: len(rows)]
    appeal.terms.weight.copy_(torch.from_numpy(table))
    appeal.directions.copy_(torch.from_numpy(terms[len(terms) - len(appeal.directions) :, None]))


def _wholes(ads: SideValues) -> Array:
    """Ads that say exactly the same have the same number."""
    return distinct(ads._replace(tokens=ads.tokens[:, :0], numbers=ads.numbers[:, :0]))[1]


def _totals(chunks: Iterable[Rows]) -> Ads:
    """Of each distinct ad. Where there are too many, of those that were shown most."""
    held: list[Ads] = []
    for rows in chunks:
        both = join([*held, Ads(rows.ad, rows.weight, rows.weight * rows.label)])
        firsts, places = distinct(both.values)
        ads = Ads(take(both.values, firsts), np.bincount(places, both.shown), np.bincount(places, both.clicks))
        held = [take(ads, np.argsort(-ads.shown, kind="stable")[:MOST_ADS])]
    return held[0]


def _regression(design: Design, ads: Ads) -> Array:
    """Each round is a Newton step with the ads' own terms integrated out, and then a step of the priors."""
    base = logit((ads.clicks.sum() + 0.5) / (ads.shown.sum() + 1))
    logits = np.full(len(ads.shown), base)
    terms: Array = np.zeros(len(design.kinds), np.float32)
    precisions, own_variance = np.full(design.kinds.max(initial=0) + 1, FIRST_PRECISION), 1 / FIRST_PRECISION
    probe = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(terms))
    for _ in range(ROUNDS):
        rates = expit(logits)
        information = ads.shown * rates * (1 - rates) + 1e-12
        targets = logits - base + (ads.clicks - ads.shown * rates) / information
        # An ad that is far from what its terms say is an outlier, and no proof that they are wrong.
        own_variances = np.maximum(own_variance, ((targets - design.times(terms)) / OUTLIER) ** 2 - 1 / information)
        weights = (1 / (1 / information + own_variances)).astype(np.float32)
        prior = precisions[design.kinds].astype(np.float32)
        terms = _solve(design, weights, prior, design.transposed_times((weights * targets).astype(np.float32)), terms)

        # How many terms of each kind the ads determine is a trace, which one random vector estimates.
        shaken = design.transposed_times(weights * design.times(probe))
        determined = np.bincount(design.kinds, probe * _solve(design, weights, prior, shaken, 0 * terms)).clip(0)
        squares = np.bincount(design.kinds, terms**2)
        precisions = ((determined + 1) / (squares + 1 / FIRST_PRECISION)).clip(LEAST_PRECISION, MOST_PRECISION)
        own = weights * (targets - design.times(terms))
        own_determined = own_variance * weights.mean() * max(len(own) - determined.sum(), 1)
        own_variance = (own_variance**2 * (own @ own) + 1 / FIRST_PRECISION) / (own_determined + 1)
        logits += (base + design.times(terms) + own_variances * own - logits).clip(-1, 1)
    return terms


def _solve(design: Design, weights: Array, prior: Array, right: Array, start: Array) -> Array:
    """(XᵀWX + prior)⁻¹ right, by conjugate gradients."""

    def curvature(terms: Array) -> Array:
        bent: Array = design.transposed_times(weights * design.times(terms)) + prior * terms
        return bent

    diagonal = prior + np.concatenate([weights @ design.sparse.power(2), weights @ design.dense**2])
    operator = LinearOperator((len(prior), len(prior)), curvature, dtype=np.float32)
    found: Array = cg(operator, right, start, rtol=1e-3, maxiter=60, M=sparse.diags_array(1 / diagonal))[0]
    return found
