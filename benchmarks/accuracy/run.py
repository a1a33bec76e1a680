"""clickprior against other CTR libraries, on the same fields and rows.

A peer's finished result is reused, and clickprior's is replaced. The table has every result that is saved.
"""

import subprocess
from pathlib import Path

import polars as pl
from benchmarks import sets
from benchmarks.accuracy import results
from benchmarks.accuracy.layout import lay_out
from benchmarks.environments import python_for

from clickprior_training.config import Config, load_config
from clickprior_training.evaluate import evaluation
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.devices import use_device
from clickprior_training.keys.choosing import with_chosen_keys
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.dataset import Dataset

SCRIPTS = Path(__file__).parent / "peers"
PEERS = {
    "lightgbm": ["run_lightgbm.py"],
    "catboost": ["run_catboost.py"],
    "vowpal": ["run_vowpal.py"],
    "deepctr": ["run_deepctr.py"],
    "fuxictr": ["run_fuxictr.py"],
    "fuxictr-counts": ["run_fuxictr.py", "--counts"],
}
SEEDS = 3


def open_dataset(path: Path) -> Dataset:
    reader = LogReader(load_config(path))
    config, log = reader.config, SortedLog(reader)
    return Dataset(with_chosen_keys(config, log), log, kept_rows=1_500_000)


def laid_out(name: str, dataset: Dataset) -> Path:
    folder = sets.WORK / "accuracy" / name
    if not (folder / "spec.json").exists():
        lay_out(Dataset(dataset.config, dataset.log, kept_rows=0), folder)
    return folder


def run_peer(folder: Path, script: str, *options: str) -> None:
    python = python_for("accuracy", SCRIPTS / "requirements.txt")
    subprocess.run([python, SCRIPTS / script, folder, *options], check=True, stdout=subprocess.DEVNULL)


def predictions(dataset: Dataset, config: Config, seed: int) -> evaluation.Predictions:
    return evaluation.held_out(fit(dataset, config.changed({"training": {"seed": seed}})).learner, dataset)


def run_ours(folder: Path, dataset: Dataset, seeds: int) -> None:
    configs = {"clickprior": dataset.config}
    if dataset.config.keys:
        configs["clickprior without counts"] = dataset.config.changed({"counts": {"keys": []}})
    for name, config in configs.items():
        own = dataset if config is dataset.config else Dataset(config, dataset.log, kept_rows=1_500_000)
        scores = [predictions(own, config, seed).probability for seed in range(seeds)]
        results.save(folder, name, scores, live_counts="yes" if config.keys else "no")


def main() -> None:
    parser = sets.parser(__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="by default, all of them")
    parser.add_argument("--only", choices=["peers", "clickprior", "table"], help="`table` trains nothing")
    parser.add_argument("--seeds", type=int, default=SEEDS, help="of clickprior")
    options = parser.parse_args()
    use_device("cpu")
    for name, path in sets.configs(options.sets).items():
        dataset, folder, truth = open_dataset(path), sets.WORK / "accuracy" / name, None
        if options.only in (None, "peers"):
            laid_out(name, dataset)
            for peer in options.peers:
                run_peer(folder, *PEERS[peer])
        if options.only in (None, "clickprior"):
            run_ours(folder, dataset, options.seeds)
        if name in sets.WORLDS:
            truth = pl.read_parquet(path.parent / "impressions.parquet")["probability"][dataset.test.start :].to_numpy()
        results.print_table(folder, dataset, truth)


if __name__ == "__main__":
    main()
