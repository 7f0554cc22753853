"""Containers, layouts and options: the same ratings, however they were saved."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sqlite3
import sys
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import starcast
from starcast import Input, StarcastError
from starcast.io.attributes import read_attributes
from starcast.io.readers import read_ratings
from starcast.io.tabular import archives

HEADER = ("user", "item", "rating", "timestamp")
STARS = "".join(f"{k},{k % 7},{k % 5 + 1}\n" for k in range(1, 2001))


def read(source, **options):
    return sorted(read_ratings(Input(source, **options)).table().rows())


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def as_text(header, rows, draw):
    separator, buffer = draw(st.sampled_from([",", ";", "\t", "|", " ", "::"])), io.StringIO()
    if separator in ";\t " and draw(st.booleans()):
        rows = [[str(x).replace(".", ",") if isinstance(x, float) else x for x in r] for r in rows]
    end, quoting = draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.integers(0, 1))
    mark = separator.replace("::", "\1")
    writer = csv.writer(
        buffer, delimiter=mark, lineterminator=end, quoting=quoting * (mark != "\1")
    )
    buffer.write(
        draw(st.sampled_from(["", end, f"# by Zoë, at home{end}", f"My ratings{end}{end}"]))
    )
    writer.writerows([header, *rows, []])
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]))
    return buffer.getvalue().replace("\1", "::").encode(encoding)


def as_json_lines(header, rows, draw):
    return "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows).encode()


def as_json(header, rows, draw):
    return json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=1).encode()


def as_parquet(header, rows, draw):
    pl.DataFrame(rows, header, orient="row").write_parquet(data := io.BytesIO())
    return data.getvalue()


def as_workbook(header, rows, draw):
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        _, sheet = book.add_worksheet(), book.add_worksheet()
        for place, row in enumerate([header, *rows], start=draw(st.integers(0, 2))):
            sheet.write_row(place, 0, row)
    return data.getvalue()


ids = st.from_regex(r"[0-9]{1,22}|Zoë[0-9]", fullmatch=True)
seconds = st.integers(10**9, 2 * 10**9)
TIMES = [int, lambda t: 1000 * t, lambda t: datetime.fromtimestamp(t, UTC).isoformat()]


@given(
    st.dictionaries(
        st.tuples(ids, ids), st.tuples(st.integers(-20, 200), seconds), min_size=1, max_size=25
    ),
    st.sampled_from([as_text] * 6 + [as_json_lines, as_json, as_parquet, as_workbook]),
    st.sampled_from([HEADER, ("reviewerID", "asin", "Book-Rating", "Date")]),
    st.permutations(range(5)),
    st.sampled_from(TIMES),
    st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
    st.data(),
)
def test_any_form_is_read_back(tmp_path_factory, rated, form, names, order, time, pack, data):
    rows = [(*pair, halves / 2, when) for pair, (halves, when) in rated.items()]
    whole = [(*names, "note"), *((*row[:3], time(row[3]), "x") for row in rows)]
    header, *body = ([row[k] for k in order] for row in whole)
    content, path = pack(form(header, body, data.draw)), tmp_path_factory.getbasetemp() / "any"
    path.write_bytes(
        zipped({"a/b": content, "a/.hidden": ""}) if data.draw(st.booleans()) else content
    )
    assert read(path) == sorted(rows)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("  a   x  4\n  b\t y  3.5 \n", {}),
        ('"a";"x";"4"\n"b";"y";"3.5"\n"c";"\\"z\\"";"0"', {"missing": 0}),
        ("%%MatrixMarket\n#made by hand\na x 4\nb y 3,5\n", {}),
        ("#user,item,rating\na,x,4\nb,y,3.5\n", {}),
        ("x:\na,4\ny:\nb,3.5\n".replace("x", "1").replace("y", "2"), {}),
        (
            "who,what,How Good\na,x,4\nb,y,3.5",
            {"columns": {"user": "who", "item": 2, "rating": "how good"}},
        ),
        ("9,x,-,a,4\n9,y,-,b,3.5\n", {"columns": {"user": 4, "item": 2, "rating": 5}}),
        ("x,a,4\ny,b,3.5\n", {"columns": {"item": 1}}),
        ("user,item,stars,score,date\na,x,4,1,?\nb,y,3.5,2,?", {"drop": ["score", "date"]}),
        ("user,item,rating\na,x,4\na,y,NA\nb,y,3.5", {"missing": "NA"}),
        ("user,item,rating\na,x,4,\nb,y,3.5,\n\x1a", {}),
        ('user\titem\trating\tnote\na\tx\t4\t"Best\nb\ty\t3.5\ta 50"\n', {}),
        ('user,item,rating,note\na,x,4,12" wide\nb,y,3.5,\n', {}),
        ("# item user rating\nx a 4\ny b 3.5\n", {}),
        (
            '[{"user":"c","item":"z"},{"user":"a","item":"x","rating":4},{"user":"b","item":"y","rating":3.5}]',
            {},
        ),
        (",x,y\na,4,\nb,,3.5\n", {"wide": True}),
        ("name;n;x;y\na;1;4;99\nb;1;99,0;3,5\n", {"wide": True, "missing": 99, "drop": "n"}),
    ],
)
def test_layouts_and_options(write, content, options):
    x, y = ("1", "2") if content.startswith("1:") else "xy"
    assert read(write(content), **options) == [("a", x, 4), ("b", y, 3.5)]


def test_netflix_blocks_in_a_file_or_a_folder(write):
    expected = [("5", "1", 3, 86_400), ("5", "12", 4, 0), ("6", "1", 5, 0)]
    first, second = "1:\n5,3,1970-01-02\n6,5,1970-01-01\n", "12:\n5,4,1970-01-01\n"
    assert read(write(first + second)) == expected
    assert read(write(zipped({"t/mv_01.txt": first, "t/mv_12.txt": second}))) == expected
    with pytest.raises(StarcastError, match="line 5: the rating 'x'"):
        read(write(first + "12:\n5,x,1970-01-01\n"))


def test_an_id_may_start_like_a_comment(write):
    assert read(write("#ann,1,5\n%bob,2,3\ncy,2,3\n"))[:2] == [("#ann", "1", 5), ("%bob", "2", 3)]


def test_a_matrix_without_ids_is_numbered(write):
    path = write("1,99,99,-2.5,99\n2,0,99,99,7\n")
    assert read(path, missing=99, drop=1) == [("1", "3", -2.5), ("2", "1", 0), ("2", "4", 7)]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("31/01/2024", "1/2/2024", {}),
        ("1/31/24 12:00 AM", "2/1/24 12:00 AM", {}),
        ("31.01.2024 00:00", "01.02.2024 00:00", {}),
        ("31-Jan-2024", "1 February 2024", {}),
        ("45322", "45323", {}),
        ("2024/31/01", "2024/01/02", {"date_format": "%Y/%d/%m"}),
    ],
)
def test_dates(write, first, second, options):
    rows = read(write(f"a,x,4,{first}\nb,y,3,{second}\n"), **options)
    assert [row[3] for row in rows] == [1_706_659_200, 1_706_745_600]


@pytest.mark.parametrize("packed", [False, True])
def test_a_movielens_download_brings_its_titles_and_changes_no_prediction(write, tmp_path, packed):
    files = {
        "u.data": "1\t1\t5\t9\n1\t2\t3\t9\n2\t1\t4\t9\n",
        "u.item": "".join(
            f"{k}|Léon {k}|||http://x{'|0' * k}|1{'|0' * (18 - k)}\n" for k in (1, 2, 3)
        ),
        "u1.base": "1\t1\t1\t9\n",
    }
    for name, text in files.items():
        write(text.encode("latin-1"), name)
    source = write(zipped({f"ml/{k}": v for k, v in files.items()}), "z") if packed else tmp_path
    found, clean = (starcast.train(each, "bayes") for each in (source, tmp_path / "u.data"))
    assert found.recommend("new", where="genres=Adventure")["title"].to_list() == ["Léon 2"]
    assert found.predict([(2, 2), (2, 3)]).equals(clean.predict([(2, 2), (2, 3)]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"a,x,4\n"))))
    assert read("-") == [("a", "x", 4)]


def test_sqlite_keeps_its_loose_types_and_is_never_written(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a b?.db")) as connection, connection:
        connection.execute("CREATE TABLE r (user, item, rating)")
        rows = [(str(k), 1, 4) for k in range(200)] + [("007", 1, 3.5)]
        connection.executemany("INSERT INTO r VALUES (?, ?, ?)", rows)
    for query, message in (
        (None, "query='SELECT"),
        ("/**/ DELETE FROM r", "readonly|not valid"),
        ("SELEKT", "syntax"),
    ):
        with pytest.raises(StarcastError, match=message):
            read(path, query=query)
    assert read(path, query="SELECT * FROM r") == sorted(rows)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (np.array([[0, 1, 0.0], [2, 0, 3.5]]), {}),
        (
            np.array([(0.0, 1, 0), (3.5, 0, 2)], [("stars", "f4"), ("item", "i2"), ("user", "u1")]),
            {},
        ),
        (scipy.sparse.csr_array(([0.0, 3.5], ([0, 2], [1, 0]))), {}),
        (np.array([[np.nan, 0], [np.nan, np.nan], [3.5, np.nan]]), {"wide": True}),
        (pd.DataFrame({1: [0, None], 0: [None, 3.5]}, index=[0, 2]), {"wide": True}),
        (pa.table({"userId": [0, 2], "movieId": [1, 0], "rating": [0.0, 3.5]}), {}),
        (
            pl.LazyFrame({"a": [0, 2], "item": [1, 0], "rating": [0.0, 3.5]}),
            {"columns": {"user": "a"}},
        ),
    ],
)
def test_python_objects(source, options):
    assert read(source, **options) == [(0, 1, 0), (2, 0, 3.5)]


def test_arrow_in_arrow_out():
    table = pa.table({"user": ["a", "b"], "item": [1, 1], "rating": [2, 4]})
    assert starcast.train(table, "bias").predict(table)["basis"].to_pylist() == ["model"] * 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (STARS + "9,9,55\n", {}, "line 2001: the rating '55' is far from .* 1 to 5"),
        ("9,9,-50\n" + STARS + "9,8,55\n", {}, "line 1: the rating '-50'"),
        (STARS + "9,9,99\n" * 5000, {}, "line 2001: .*missing="),
        ("1,1,1\n1,2,8\n" * 2 + "1,3,8\n" * 20 + "1,4,0\n" * 40, {}, r"missing=0.*scale=\(0, 8\)"),
        ("a,x,4,01/02/2024\n", {}, "line 1: .* day or its month first"),
        ("a,x,4,31/01/2024\na,y,4,01/31/2024\n", {}, "is not a time"),
        ("a,x,4,2024\n", {"date_format": "%Q"}, "no date format|not a time"),
        ("user,item,stars,score\n1,1,1,1", {}, "'stars' or 'score'.*{'rating': 'NAME'}"),
        ("user,item,rating\n1,1,1", {"columns": {"user": "who"}}, "no one column 'who'"),
        ("user,item,rating\n1,1,1", {"columns": {"usr": 1}}, "Did you mean 'user'"),
        ("user,item,rating\n1,1,1", {"columns": {"user": 1}, "drop": 1}, "named twice"),
        (
            "user,a,b\n1,55,\n" + "".join(f"u{k},{k % 3},{k % 5}\n" for k in range(99)),
            {"wide": True},
            "drop=",
        ),
        ("userId,10,11,12\n1,5,4,3", {}, "wide=True"),
        ("review_id,user_id,place,rating\n1,1,1,1", {}, "no item column"),
        ("user,item,my_rating,rating\n1,1,1,1", {}, "'my_rating' or 'rating'"),
        ("a,9.78044E+12,4\n", {}, "line 1: the item .* rounded"),
        ("".join(f"{k},7,{k},4\n" for k in range(30)), {}, "drop=1"),
        ('user,item,rating,note\na,x,4,"Best\nb,y,3,ok\nc,y,2,a 50"\n', {}, "line 2: a quotation"),
        ("user,a,b,c,d\n1,1,1,1,1", {}, "wide=True"),
        ("".join(f"{k},1,2,3,4\n" for k in range(20)), {"wide": True}, "looks like ids"),
        ('{"user":1,"item":1,"rating":4}\n{"user":', {}, "line 2: it is not a whole JSON"),
        (b"PAR1 and no more", {}, "damaged Parquet"),
        (zipped({"xl/workbook.xml": "x"}), {}, "damaged or locked workbook"),
        (zipped({"a.csv": "", "b.csv": ""}), {}, "holds 2 files: 'a.csv', 'b.csv'"),
        (zipped({"a.csv": STARS})[:-40], {}, "cut-off or damaged"),
        ("1,1,1\n1," + "x" * 2**17 + ",2\n", {}, "line 2: the item .* limit of 64 KiB"),
        ("1,1,1\n" + "x" * 5 * 2**20, {}, "line 2: .* limit of 4 MiB"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_what_cannot_be_trusted_is_refused(write, content, options, message):
    with pytest.raises(StarcastError, match=message) as refusal:
        read(write(content), **options)
    assert "--" not in str(refusal.value)  # Python's callers have no flags


@pytest.mark.parametrize(
    "stars",
    [
        [0] * 990 + [1] * 10,
        [0] * 3 + [*range(1, 11)] * 100,
        [0] * 500 + [1] * 200 + [2] * 80 + [3] * 9,
        [-1] * 50 + [1] * 900,
        [1, 2, 10] * 100,
        [*range(1, 101)] * 3,
        np.random.default_rng(0).normal(size=5000).round(2).tolist(),
    ],
    ids=lambda stars: str(sorted(set(stars))[:3]),
)
def test_odd_scales_pass(stars):
    assert starcast.inspect([(k, 1, x) for k, x in enumerate(stars)])["ratings"] == len(stars)


def test_a_stated_scale_settles_a_doubt(write):
    assert starcast.inspect(write(STARS + "9,9,55\n"), scale=(1, 100))["scale"] == [1, 100]


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"a": data})])
def test_limits_on_the_unpacked_size(write, monkeypatch, pack):
    monkeypatch.setattr(archives, "SMALL_BYTES", 1000)
    with pytest.raises(StarcastError, match="limit of 200 times"):
        read(write(pack(b"1,1,1\n" * 10**5)))
    monkeypatch.setattr(archives, "SMALL_BYTES", 10**6)
    monkeypatch.setattr(archives, "CHUNK_BYTES", 1000)
    monkeypatch.setenv("STARCAST_MEMORY_GB", "0.00001")
    for content in (STARS, pack(STARS.encode())):
        with pytest.raises(StarcastError, match=r"Reading .* more than the memory limit"):
            read(write(content))


def test_a_missing_file_or_an_empty_folder_is_named(tmp_path):
    for path, message in ((tmp_path / "absent.csv", "Cannot read"), (tmp_path, "holds 0 files")):
        with pytest.raises(StarcastError, match=message):
            read(path)


def test_pairs_with_no_known_id_are_no_quiet_fallbacks():
    with pytest.warns(starcast.StarcastWarning, match="none of the pairs' items.*'007'"):
        starcast.train([(1, "007", 4)], "bias").predict([(1, 7), (1, 8)])


def test_scikit_learn_drives_a_model(ratings):
    table, folds = ratings.to_pandas(), KFold(2, shuffle=True, random_state=0)
    pairs, stars, grid = (
        table[["user", "item"]],
        table["rating"],
        {"model__user_shrinkage": [1e5, 5]},
    )
    search = GridSearchCV(starcast.Regressor("bias"), grid, cv=folds).fit(pairs, stars)
    assert search.best_params_ == {"model__user_shrinkage": 5}
    expected = starcast.train(ratings, "bias user_shrinkage=5").predict(pairs)["prediction"]
    np.testing.assert_array_equal(search.predict(pairs), expected)
    scores = cross_val_score(starcast.Regressor("autorec"), pairs.to_numpy(), stars, cv=folds)
    assert scores.min() > search.best_score_ + 0.1


def test_a_json_key_counts_however_late_it_first_appears(write):
    rows = [{"item": k, "title": f"t{k}"} for k in range(1500)] + [{"item": 7, "tags": ["new"]}]
    items = read_attributes(write("\n".join(map(json.dumps, rows)), "items.jsonl"), "item")
    assert items["tags"].drop_nulls().to_list() == ["new"]


def test_the_regressor_passes_scikit_learns_api_checks():
    check_estimator(starcast.Regressor("bias", ranker="none"), legacy=False)
