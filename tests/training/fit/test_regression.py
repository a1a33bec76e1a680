import numpy as np
import pytest
from scipy.special import expit

from clickprior_training.fit.effects.regression import Field, Regression

ROWS = 40_000


def category(values):
    return Field(values[:, None].astype(np.int32), np.ones((ROWS, 1), np.float32), values.max() + 1)


def test_planted_effects_are_recovered_and_noise_gets_no_weight():
    random = np.random.default_rng(0)
    age, noise, topic, other_noise = random.integers(6, size=(4, ROWS))
    tags = random.integers(10, size=(ROWS, 3)).astype(np.int32)
    numbers = random.normal(size=(ROWS, 2)).astype(np.float32)
    cross, tag_effect = random.normal(0, 0.5, (6, 6)), random.normal(0, 1, 10)
    truth = -1.5 + cross[age, topic] + tag_effect[tags].mean(1) + 0.5 * numbers[:, 0]
    label, learnt = (random.random(ROWS) < expit(truth)).astype(np.float32), np.arange(ROWS) < 30_000
    label[~learnt] = 1  # rows of weight zero teach nothing
    ad = [category(topic), category(other_noise), Field(tags, np.full(tags.shape, 1 / 3, np.float32), 10)]

    found = Regression([category(age), category(noise)], ad, numbers, label, learnt).fit(np.zeros(ROWS))
    assert np.sqrt(np.mean((found.logits - truth)[~learnt] ** 2)) < 0.12
    assert found.slopes == pytest.approx([0.5, 0], abs=0.06)
    assert [pair for pair, table in found.tables.items() if 0 not in pair and table.std() > 0.05] == [(1, 1)]
