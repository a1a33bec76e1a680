"""What keeps a line of retrained versions healthy."""

import numpy as np
import polars as pl
import pytest
import torch

from clickprior.arrays import join
from clickprior.counts.keys import Keys, with_builtins
from clickprior.models.loader import borrowed
from clickprior.models.model_store import ModelStore
from clickprior_training.config import load_config
from clickprior_training.export import export
from clickprior_training.fit.choosing import fit
from clickprior_training.fit.rescaling import rescale
from clickprior_training.history import counting, new_rows, reading, updating
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay import survey
from clickprior_training.replay.dataset import Dataset, Split
from clickprior_training.replay.replay import Replay
from tests.conftest import settings_in

DAY = 86_400
LATER = Split(range(19_200, 23_000), range(23_000, 23_500), range(23_500, 24_000))


@pytest.fixture
def learner(trained):
    with borrowed(ModelStore(str(trained[0] / "model_store"))) as model:
        return export.resume(model, trained[1])


def see(learner, users, days):
    frequencies = {name: survey.TokenFrequencies() for name in survey.TABLES}
    for name, own in frequencies.items():
        own.add(np.array(users if name == "users" else [], np.uint64))
    learner.update_vocabulary(frequencies, days * DAY)


def rows_of(learner, users):
    return learner.features.vocabulary.rows(np.array(users, np.uint64))


def test_an_id_seen_once_in_each_run_gets_a_row(learner, tmp_path):
    see(learner, [7], days=1)
    assert rows_of(learner, [7]) == 0
    learner.census.save(tmp_path / "census.npz")
    learner.census.restore(tmp_path / "census.npz")
    see(learner, [7], days=1)
    assert rows_of(learner, [7]) > 0


def test_dead_ids_give_up_their_rows_wiped(learner):
    size, ids = learner.network.sizes["users"], learner.network.viewer.ids
    tokens = learner.census.tables["users"].token
    loyal = tokens[rows_of(learner, tokens) > 0][0]
    (row,) = rows_of(learner, [loyal])
    embedding = ids.offsets.weight[row].clone()
    see(learner, [loyal], days=20)
    see(learner, [*range(1, 101)] * 2, days=20)
    assert (learner.network.sizes["users"], rows_of(learner, [loyal])) == (size, row)
    assert torch.equal(ids.offsets.weight[row], embedding)
    newcomers = rows_of(learner, range(1, 101))
    assert len({0, row, *newcomers}) == 102 and len(learner.census.tables["users"].token) == 101
    assert not ids.offsets.weight[newcomers].any() and (ids.frequency[newcomers] == 2).all()


def test_a_full_table_lets_in_the_ids_that_are_frequent_now(learner):
    most = learner.network.sizes["users"] - 1
    learner.config = learner.config.changed({"model": {"max_rows": most}})
    see(learner, [*range(1, 51)] * 20, days=7)
    assert rows_of(learner, range(1, 51)).all() and learner.network.sizes["users"] == most + 1


def test_a_pause_in_all_traffic_ages_nothing(learner):
    assert learner.census.pass_time(learner.census.until + 365 * DAY + np.array([0.0, 10.0])) == 3610


def test_adagrads_squares_fade_between_trainings(log, learner):
    dataset, table = Dataset(log.config, SortedLog(LogReader(log.config)), LATER), learner.network.viewer.ids.offsets
    before = table.squares.clone()
    fit(dataset, log.config, parent=learner)
    days = (log.rows["time"][22_999] - log.rows["time"][19_199]) / DAY
    assert (table.squares[1 : len(before)] / before[1:]).nan_to_num(9).min() == pytest.approx(0.5 ** (days / 14), 1e-3)


def test_scales_and_priors_follow_a_drift_and_leave_the_scores_alone(log, learner, tmp_path):
    path = log.part(tmp_path, log.rows.with_columns(clicked=pl.col("clicked") * (pl.col("row") % 2)))
    pl.read_parquet(log.folder / "ads.parquet").with_columns(pl.col("price") * 4).write_parquet(
        tmp_path / "ads.parquet"
    )
    config = load_config(path).changed({"ad": {"table": str(tmp_path / "ads.parquet")}})
    dataset, spec = Dataset(config, SortedLog(LogReader(config)), LATER), learner.features.spec
    old, before = spec.model_copy(deep=True), learner.logits(dataset.validation_window)
    rescale(learner, dataset)
    assert spec.knots["ad.price"][8] == pytest.approx(4 * old.knots["ad.price"][8], rel=0.2)
    assert spec.knots["user.account_days"] == old.knots["user.account_days"]
    assert spec.priors[0].alpha / spec.priors[0].beta == pytest.approx(
        old.priors[0].alpha / old.priors[0].beta / 2, rel=0.2
    )
    learner.features = type(learner.features)(old.model_copy(update={"knots": spec.knots}), learner.features.vocabulary)
    assert np.abs(learner.logits(dataset.validation_window) - before).mean() < 0.02


def test_a_replay_from_an_opening_reads_what_a_whole_one_does(log, tmp_path):
    history, fields = updating.update(settings_in(tmp_path), log.config).history, log.config.fields
    keys, start = Keys(with_builtins(log.config.keys), fields.viewer_side, fields.ad_side), log.rows["time"][20_000]
    whole = join(list(Replay(SortedLog(reading.rows_between(history, fields)), keys, 60).windows(20_100, 24_000)))
    replay = Replay(
        SortedLog(reading.rows_between(history, fields, start)),
        keys,
        60,
        opening=counting.opening(history, keys, start),
    )
    for _ in range(2):
        assert join(list(replay.windows(100, 4000))).readings.counts == pytest.approx(
            whole.readings.counts, rel=1e-4, abs=1e-4
        )


def test_replay_goes_back_only_as_far_as_late_rows_need(log, tmp_path, monkeypatch):
    monkeypatch.setattr(new_rows, "LOOK_BACK_ROWS", 1000)
    settings, times = settings_in(tmp_path), log.rows["time"]
    is_late = pl.col("row").is_between(5000, 5999)
    history = updating.update(settings, load_config(log.part(tmp_path / "a", log.rows.filter(~is_late)))).history
    learnt = new_rows.Learnt(times[19_999], history.batch)
    assert new_rows.replay_start(history, learnt, []) == times[19_000]
    history = updating.update(settings, log.config).history
    assert new_rows.replay_start(history, learnt, []) == times[5050]
