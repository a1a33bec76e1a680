"""Vowpal Wabbit on some tests, with a learner for each. It runs in the peers' environment, on JSON from stdin."""

import itertools
import json
import sys

import numpy as np
from vowpalwabbit import Workspace


def play(mode: str, rates: list[float], ends: list[int], random: np.random.Generator) -> list[float]:
    """The expected clicks so far, after each batch. Every impression is learnt on its own."""
    workspace, earned = Workspace(f"--cb_explore_adf {mode} --quiet -b 10"), [0.0]
    arms = [f"|a {arm}" for arm in range(len(rates))]
    for start, stop in itertools.pairwise(ends):
        shares = np.array(workspace.predict(arms), float)
        shown = random.choice(len(rates), stop - start, p=shares / shares.sum())
        clicked = random.random(len(shown)) < np.take(rates, shown)
        outcomes = list(zip(shown.tolist(), clicked.tolist(), strict=True))
        examples = {
            (arm, click): workspace.parse([*arms[:arm], f"0:{-click}:{shares[arm]} {arms[arm]}", *arms[arm + 1 :]])
            for arm, click in set(outcomes)
        }
        for outcome in outcomes:
            workspace.learn_multi(examples[outcome])  # `learn` takes several times as long to check its argument
        for example in examples.values():
            workspace.finish_example(example)
        earned.append(earned[-1] + float(np.take(rates, shown).sum()))
    workspace.finish()
    return earned


if __name__ == "__main__":
    job, generator = json.load(sys.stdin), np.random.default_rng(0)
    json.dump([play(job["mode"], rates, job["ends"], generator)[-1] for rates in job["rates"]], sys.stdout)
