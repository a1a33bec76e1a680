import numpy as np
import polars as pl
import pytest

from clickprior.errors import InputError
from clickprior.models.model_store import ModelStore
from clickprior_training.config import load_config
from clickprior_training.init.drafting import Hints, draft_config, read_config
from clickprior_training.logs.reader import LogReader
from clickprior_training.train import train
from tests.support.processes import ROOT, run

KUAIRAND = ROOT.parent / "shared" / "data" / "kuairand"


@pytest.fixture
def export():
    random, size = np.random.default_rng(0), 3000
    user, ad, click = random.integers(200, size=size), random.integers(50, size=size), random.random(size) < 0.2
    return pl.DataFrame(
        {
            "row": np.arange(size),
            "request": [f"r{n:x}" for n in random.permutation(size)],
            "timestamp": 1_700_000_000 + 60 * np.arange(size),
            "User ID": user,
            "banner_id": ad,
            "country": np.array(["de", "fr", "NA"])[user % 3],
            "price": ad * 0.37,
            "keywords": [f"k{n % 5}|k{n % 7}" for n in ad],
            "browser": random.choice(["a", "b"], size),
            "seconds_on_page": np.where(click, random.random(size) * 60 + 1, 0),
            "clicked": click.astype(int),
        }
    )


def drafted(path, **hints):
    text = draft_config(str(path), path.parent, Hints(**hints)).text
    (path.parent / "c.toml").write_text(text)
    return read_config(path.parent / "c.toml"), text


def test_an_untidy_export_becomes_a_config_that_trains(export, tmp_path):
    (tmp_path / "log.csv").write_text(
        "\ufeffWeekly export\r\n" + export.write_csv(separator=";", line_terminator="\r\n")
    )
    config, text = drafted(tmp_path / "log.csv")
    assert (config.log.label, config.log.time, config.user.id, config.ad.id) == (
        "clicked",
        "timestamp",
        "User ID",
        "banner_id",
    )
    assert (config.user.categories, config.context.categories) == (["country"], ["browser"])
    assert (config.ad.numbers, config.ad.lists) == (["price"], {"keywords": "|"})
    for comment in (
        '"row": it is a row id',
        '"request": it is the id of',
        '"seconds_on_page": it gives the label away',
    ):
        assert comment in text
    assert train(config, ModelStore(str(tmp_path / "models"))).metrics.slices["all"].auc < 0.65


def test_amounts_with_a_unit_are_pointed_out(export, tmp_path):
    export.with_columns(price=pl.col("price").round(2).cast(pl.String) + " kg").write_csv(tmp_path / "log.csv")
    config, text = drafted(tmp_path / "log.csv")
    assert "price" in config.ad.categories and text.count("looks like amounts") == 1


def test_no_header_no_user_and_no_time(export, tmp_path):
    export.select("clicked", "banner_id", "browser").write_csv(tmp_path / "log.csv", include_header=False)
    config, text = drafted(tmp_path / "log.csv", ad="column_2")
    assert (config.log.label, config.log.time, config.user.id, config.keys) == ("column_1", None, None, [])
    assert "no counts" in text
    assert train(config, ModelStore(str(tmp_path / "models"))).metrics.rows["training"] == 2400


def test_a_first_line_with_gaps_and_repeats_is_data(tmp_path):
    lines = [[n % 2, 1 + n % 3, 1 + n % 5, "", "", *(f"x{n % 7}" for _ in range(7))] for n in range(1, 400)]
    (tmp_path / "log.txt").write_text("\n".join("\t".join(map(str, line)) for line in lines))
    config, _ = drafted(tmp_path / "log.txt")
    assert (config.log.label, len(config.log.columns)) == ("column_1", 12)
    assert sum(len(rows.time) for rows in LogReader(config)) == len(lines)


def test_a_side_table_may_have_its_own_name_for_the_id(export, tmp_path):
    export.drop("price").write_csv(tmp_path / "log.csv")
    export.select("price", brand_id=pl.col("banner_id") % 7, id="banner_id").unique().write_csv(tmp_path / "ads.csv")
    config, _ = drafted(tmp_path / "log.csv", ad_table=str(tmp_path / "ads.csv"))
    (rows,) = LogReader(config)
    assert config.ad.table_id == "id" and rows.ad.numbers[:, 0].tolist() == export["price"].to_list()
    with pytest.raises(InputError, match="table_id"):
        LogReader(config.changed({"ad": {"table_id": None}}))


def test_whole_numbers_are_codes_only_if_their_order_says_nothing(tmp_path):
    random = np.random.default_rng(0)
    code, amount = random.integers(300, size=(2, 40_000))
    clicked = random.random(len(code)) < 0.3 * random.random(300)[code] + amount / 1000
    pl.DataFrame({"c14": code, "c15": amount, "click": clicked}).write_csv(tmp_path / "log.csv")
    context = drafted(tmp_path / "log.csv")[0].context
    assert (context.categories, context.numbers) == (["c14"], ["c15"])


def test_it_asks_for_what_it_cannot_tell(export, tmp_path):
    export.select(a="clicked", b=pl.col("row") % 2).write_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match="--label"):
        drafted(tmp_path / "log.csv")


def test_a_config_with_only_a_log_gets_inferred_fields(export, tmp_path):
    export.write_parquet(tmp_path / "log.parquet")
    (tmp_path / "bare.toml").write_text('[log]\npath = "log.parquet"\nlabel = "clicked"\ntime = "timestamp"\n')
    assert read_config(tmp_path / "bare.toml").fields == drafted(tmp_path / "log.parquet")[0].fields


@pytest.mark.skipif(not KUAIRAND.exists(), reason="KuaiRand is not in ../shared/data")
def test_kuairands_leaks_are_left_out(tmp_path):
    (tmp_path / "log.csv.gz").symlink_to(KUAIRAND / "impressions.csv.gz")
    config, text = drafted(tmp_path / "log.csv.gz")
    assert {name for group in config.groups.values() for name in group.names} <= {
        "hourmin",
        "hour",
        "tab",
        "duration_ms",
    }
    assert '"long_view": it gives the label away' in text and '"play_time_ms": it gives the label away' in text


@pytest.fixture
def pages():
    """Four candidates in each request."""
    random, size = np.random.default_rng(0), 4000
    request, ad = np.arange(size) // 4, random.integers(50, size=size)
    time = 1_700_000_000 + 601 * request
    columns = {"request_id": request, "timestamp": time, "user_id": random.integers(99, size=size)[request]}
    columns |= {"ad_id": ad, "rank": 1 + np.arange(size) % 4, "price": ad * 0.37, "hour": time // 3600 % 24}
    columns |= {"match": random.random(size), "maxBid": random.random(size), "page_score": random.random(size)[request]}
    columns |= {"weekday": random.integers(7, size=size)[request], "clicked": random.random(size) < 0.2}
    return pl.DataFrame(columns)


@pytest.mark.parametrize("dropped", [[], ["request_id"], ["user_id"]])
def test_what_varies_among_a_requests_candidates_is_the_pairs(pages, tmp_path, dropped):
    pages.drop(dropped).write_parquet(tmp_path / "log.parquet")
    config, text = drafted(tmp_path / "log.parquet")
    assert (config.log.position, config.pair.names, config.ad.names) == ("rank", {"match", "maxBid"}, {"price"})
    assert config.context.names == {"page_score", "weekday"}
    assert '"hour": it repeats the timestamp' in text and "inside each ad's object" in text


def test_names_tell_pair_fields_where_the_log_shows_no_requests(pages, tmp_path):
    pages.gather_every(5).drop("page_score").write_parquet(tmp_path / "log.parquet")
    config, _ = drafted(tmp_path / "log.parquet")
    assert (config.pair.names, config.ad.names) == ({"maxBid"}, {"price"})


def test_prose_and_titles_are_texts_and_lists_of_floats_are_vectors(export, tmp_path):
    random, ad, size = np.random.default_rng(0), export["banner_id"].to_numpy(), export.height
    export.with_columns(
        copy=pl.Series([f"Boots, warm and dry, in size {n}" for n in ad]),
        japanese=pl.Series([f"暖かくて乾いたブーツのサイズは{n}です" for n in ad]),
        query=pl.Series([f"shoe{n}" for n in random.integers(300, size=size)]),
        town=pl.Series([f"New Town{n}" for n in random.integers(300, size=size)]),
        picture=random.normal(size=(50, 8))[ad],
        seen=random.integers(100, size=(size, 8)),
    ).write_parquet(tmp_path / "log.parquet")
    config, _ = drafted(tmp_path / "log.parquet")
    assert (config.ad.texts, config.ad.vectors) == (["copy", "japanese"], {"picture": 0})
    assert (config.context.texts, list(config.context.lists)) == (["query"], ["seen"])
    assert "town" in config.context.categories


def test_a_headline_is_the_ads_even_if_no_ad_comes_twice(export, tmp_path):
    headlines = pl.Series([f"You will not believe number {n}" for n in range(export.height)])
    export.select("timestamp", "clicked", headline=headlines).write_parquet(tmp_path / "log.parquet")
    assert drafted(tmp_path / "log.parquet")[0].ad.texts == ["headline"]


def test_a_config_with_only_a_query_is_completed(export, tmp_path):
    export.write_parquet(tmp_path / "log.parquet")
    recipe = """[log]\nsql = "SELECT * FROM read_parquet('log.parquet')"\nlabel = "clicked"\ntime = "timestamp"\n"""
    (tmp_path / "log.toml").write_text(recipe + "[training]\nmax_epochs = 1\n")
    run("init", "log.toml", cwd=tmp_path)
    completed = load_config(tmp_path / "clickprior.toml")
    assert completed == read_config(tmp_path / "log.toml") and completed.ad.id == "banner_id"
