import csv
import gzip
import io
import os
import uuid
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import starcast
from starcast import StarcastError
from starcast.io.readers import read_ratings

ROWS = [("007", "b", 0.0, 1_000_000_000), ("7", "a", 3.5, 1_000_000_060)]
CLEAN = "user,item,rating,timestamp\n007,b,0,1000000000\n7,a,3.5,1000000060\n"
BODY = CLEAN.partition("\n")[2]


def read(source):
    return sorted(read_ratings(source).table().rows())


FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "double colons": BODY.replace(",", "::"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n",
    "title": "My ratings,,,\n# exported, by hand\n\n" + CLEAN,
    "other names": "User-ID,movieId,Stars,timestamp:float\n" + BODY,
    "one unusual name": "user,placeID,rating,timestamp\n" + BODY,
    "other order": ",timestamp,rating,book_id,note,userId\n0,1e9,0,b,,007\n1,1000000060,3.5,a,x,7",
    "title with a comma": "Exported 2024-01-01, for you\n" + CLEAN,
    "title and no header": "My ratings\n" + BODY,
    "named zone": "007,b,0,2001-09-09 01:46:40 UTC\n7,a,3.5,1000000060",
    "milliseconds": "007,b,0,1000000000000\n7,a,3.5,1000000060000",
    "dates": "007,b,0,2001-09-09T03:46:40+02:00\n7,a,3.5,2001/09/09 01:47:40",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_ratings(write, form):
    assert read(write(FORMS[form])) == ROWS


ids = st.from_regex(r"[0-9]{1,22}|[a-zé][a-z0-9ë ,;\"'-]{0,8}[0-9]", fullmatch=True)


@given(
    st.dictionaries(st.tuples(ids, ids), st.integers(-40, 400).map(lambda n: n / 4), min_size=1),
    st.sampled_from(",\t;"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations([0, 1, 2]),
    st.booleans(),
)
def test_what_is_written_is_read_back(
    tmp_path_factory, rated, separator, line_end, quoting, encoding, order, zipped
):
    rows = [(*pair, rating) for pair, rating in rated.items()]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([row[k] for k in order] for row in [("user", "item", "rating"), *rows])
    data = buffer.getvalue().encode(encoding)
    path = tmp_path_factory.getbasetemp() / "written"
    path.write_bytes(gzip.compress(data) if zipped else data)
    assert read(path) == sorted(rows)


def test_of_a_repeated_pair_the_latest_counts(write):
    assert read(write("a,x,1,20\na,x,2,30\na,x,3,30\na,x,4,10\n")) == [("a", "x", 3, 30)]
    untimed = write("a,x,9\nb,x,2\na,x,1\n")
    assert read(untimed) == [("a", "x", 1), ("b", "x", 2)]
    facts = starcast.inspect(untimed)
    assert (facts["repeats_dropped"], facts["scale"]) == (1, [1, 2])


def test_eight_digits_are_a_date(write):
    assert starcast.inspect(write("1,1,4,20240131\n1,2,3,20240301"))["timestamps"] == [
        "2024-01-31",
        "2024-03-01",
    ]


def test_a_pipe_is_read_whole():
    output, feed = os.pipe()
    os.write(feed, CLEAN.encode())
    os.close(feed)
    assert starcast.inspect(f"/dev/fd/{output}")["ratings"] == 2
    os.close(output)


def test_an_empty_rating_is_skipped_and_counted(write):
    facts = starcast.inspect(write("user,item,rating\na,x,\nb,y,2\nc,y, \n"))
    assert (facts["ratings"], facts["users"], facts["empty_ratings_skipped"]) == (1, 1, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item,rating\n1,1,4\n\n1,2,four\n", "line 4: the rating 'four' is not a finite"),
        ("1,1,four\n1,2,3\n", "line 1: the rating 'four'"),
        ('Title\nuser,item,rating\n"a\nb",1,4\n1,2,inf\n', "line 5: the rating 'inf'"),
        ("1,1,4\n1,2,1e39\n", "line 2: the rating '1e39'"),
        ("1;1;4\n1;2;1,250\n", "line 2: .* fraction or thousands"),
        ("1,1,4\n1,2\n1,3,5\n", "line 2: .* too short"),
        ("1,1,4\n1,2,3,5\n1,3,5\n", "line 2: 4 fields where the first row has 3"),
        ("1,1,4\n,2,3\n", "line 2: the user is empty"),
        ('1,1,4\n1,"2,3\n1,3,5\n', "line 2: a quotation mark"),
        ("1,1,4,2024-01-02\n1,2,3,01/02/2024\n", "line 2: the timestamp '01/02/2024' is not"),
        ("1,1,4\n1,2,\x1b[2J\n", r"the rating '\\x1b\[2J'"),
        ("user,item\n1,1\n", "no rating column among 'user', 'item'"),
        ("1,1\n1,2\n", "no rating column"),
        ("who,what,stars\n1,1,4\n", "no user column among 'who'"),
        ("user,book_id,movie_id,rating\n1,1,1,4\n", "could be 'book_id' or 'movie_id'"),
        ("movieId,title,rating\n1,Up,5\n", "no user column"),
        ("id,user_id,rating\n1,1,5\n", "no item column"),
        ("1\n1,2,3\n", "line 2: 3 fields where the first row has 1"),
        ("74,1.5,99,2,99\n12,99,3,4,1\n", "5 columns and no header"),
        ("0,1,2\n1,1,4\n", "a rating or column numbers"),
        ("1,1,964982703\n", "looks like an id, a count or a time"),
        ("1,1,4,5\n1,2,3,\n", "line 2: the timestamp is empty"),
        ("user,item,rating\n", "holds no ratings"),
        ("", "is empty"),
        (gzip.compress(CLEAN.encode())[:-12], "cut-off or damaged gzip"),
        (bytes(range(256)) * 9, "is not text"),
    ],
)
def test_a_fault_is_named_with_its_line(write, content, message):
    with pytest.raises(StarcastError, match=message) as refusal:
        read(write(content))
    assert "--" not in str(refusal.value)  # Python's callers have no flags


@pytest.mark.parametrize("library", [pd, pl])
def test_tables_are_read_like_files(library):
    times = [datetime.fromtimestamp(row[3], UTC) for row in ROWS] + [None]
    columns = {"stars": [0.0, 3.5, np.nan], "userId": ["007", "7", "8"], "item": ["b", "a", None]}
    assert read(library.DataFrame(columns | {"date": times})) == ROWS


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([1, 2], dtype="uint8"), [1, 2]),
        (pd.Series([1.0, 2.0]), [1, 2]),
        (pd.Series([1, 2], dtype="Int64"), [1, 2]),
        (pd.Series([1, 2], dtype="category"), [1, 2]),
        (pd.Series(["a", "b"], dtype="category"), ["a", "b"]),
        (pd.Series([uuid.UUID(int=0), "b"]), [str(uuid.UUID(int=0)), "b"]),
        (pd.Series([1, "b"]), ["1", "b"]),
        (pd.Series([1, 2**64 - 1], dtype="uint64"), ["1", str(2**64 - 1)]),
    ],
)
def test_pandas_ids_of_any_type(column, expected):
    table = pd.DataFrame({"user": column, "item": 5, "rating": [True, False]})
    before = table.copy()
    assert read(table) == [(expected[0], 5, 1), (expected[1], 5, 0)]
    pd.testing.assert_frame_equal(table, before)


def test_unnamed_columns_go_by_position():
    rows = [(1, 2, 3.5, date(1970, 1, 2))]
    assert read(pd.DataFrame(rows)) == read(rows) == [(1, 2, 3.5, 86400)]


def test_a_fault_in_a_table_is_named_with_its_row():
    with pytest.raises(StarcastError, match="row 1: the user is empty"):
        read(pd.DataFrame({"user": ["a", None], "item": 1, "rating": 3}))
    with pytest.raises(StarcastError, match="not int"):
        read(5)


@pytest.mark.parametrize(
    "content",
    [
        '1::Léon, the "Pro" (1994)::Crime|Drama\n2::Up::Comedy|Family\n'.encode("latin-1"),
        '1|Léon, the "Pro" (1994)||0|1\n2|Up||1|0\n'.encode("latin-1"),
        'movieId,title,genres\n2,Up,A|B\n9,Unrated,A\n1,"Léon, the ""Pro"" (1994)",A|C\n',
        'title\tid\nLéon, the "Pro" (1994)\t1\nUp\t2\n',
    ],
)
def test_titles(write, content):
    ratings = [(1, 1, 5), (1, 2, 3), (1, 3, 1)]
    lists = starcast.train(ratings, "bayes", items=write(content)).recommend("new")
    assert lists.sort("item")["title"][:3].to_list() == ['Léon, the "Pro" (1994)', "Up", None]


def test_titles_that_match_no_item_are_refused():
    with pytest.raises(StarcastError, match="none of the rated items"):
        starcast.train([(1, "007", 5)], "bias", items=[(7, "Seven")])
