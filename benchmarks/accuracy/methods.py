"""Every backbone and encoding, and VELF on and off, through `clickprior compare`'s own code."""

from typing import get_args

from benchmarks import sets

from clickprior.cli import console
from clickprior.features.numbers import NumberEncoding
from clickprior_training.compare import compare
from clickprior_training.config import BackboneName, load_config
from clickprior_training.fit.variants import variants
from clickprior_training.logs.reader import LogReader

COUNTS = "masses,quantiles,smoothed,raw,masses+smoothed,smoothed+surprise+recency"
SLICES = [f"{group} {party}" for party in ("users", "ads") for group in ("new", "infrequent", "warm")]


def main() -> None:
    for name, path in sets.chosen(__doc__).items():
        config = load_config(path)
        config = config.changed({"model": {"effects": False}})
        vary = [f"name={','.join(get_args(BackboneName))}", "cold_start=plain"]
        if config.keys:  # a log without counts, such as Frappe, learns only from its passes, so it keeps them all
            large = sum(len(rows.time) for rows in LogReader(config)) > 500_000
            config = config.changed({"training": {"max_epochs": 1 if large else 2}})
            vary += [f"counts={COUNTS}", "history=false"]
        vary.append("effects=true")  # which is off for the others, since it would hide what they change
        if any(group.numbers for group in config.groups.values()):
            vary.append(f"numbers={','.join(get_args(NumberEncoding))}")
        chosen = variants(config, vary, cross=False)
        for ids in ("velf", "plain") if config.keys else ():
            chosen[f"no counts or history, {ids}"] = config.changed(
                {"model": {"counts": [], "history": False, "cold_start": ids}}
            )
        rows = []
        for result in compare(config, chosen):
            gain = "{:+.4f} to {:+.4f}".format(*result.auc_gain) if result.auc_gain else ""
            figures = [
                result.validation_normalised_entropy,
                result.slices["all"].auc,
                *(result.slices[s].auc for s in SLICES),
            ]
            rows.append([result.name, *map(console.figure, figures), gain])
        console.table([name, "Validation NE", "Test AUC", *SLICES, "Δ AUC, 95%"], rows)


if __name__ == "__main__":
    main()
