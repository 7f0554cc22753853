"""Logs and exports as people really have them."""

import csv
import gzip
import io
import json
import logging

import polars as pl
import pytest
import scipy.sparse
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from test_sources import zipped

import starcast
from starcast import Input, StarcastError, StarcastWarning
from starcast.io.attributes import read_attributes
from starcast.io.readers import read_events, read_interactions

WORDS = ["Amber", "Birch", "Cedar", "Dune", "Ember", "Fjord", "Grove", "Heath", "Islet", "Jetty"]
NEW_YEAR = 1_704_067_200


def rows(source, **options):
    return sorted(read_interactions(Input(source, **options)).table().rows())


def events(source, **options):
    return read_events(Input(source, **options)).table().to_dicts()


def workbook(**sheets):
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        for name, cells in sheets.items():
            sheet = book.add_worksheet(name)
            for place, row in cells.items():
                sheet.write_row(place, row)
    return data.getvalue()


@pytest.fixture(scope="module")
def shelf():
    titles = [f"{word} Tales (1990)" for word in WORDS] + ["Birch Tales (2016)", "7 (1995)"]
    stars = [(user, item, 1 + (user + item) % 5) for user in range(9) for item in range(1, 13)]
    return starcast.train(
        stars[::2] + stars[1::6], "bayes effort=quick", items=list(enumerate(titles, 1))
    )


@pytest.fixture
def history(shelf, write):
    """The items and stars that a history comes to."""

    def history(text, **options):
        given = shelf._read_history(
            Input(write(text), **options), None, shelf.anonymous
        ).interactions
        viewed = given.events.table["item"] if given.events else []
        rated = given.table().select("item", "rating").rows() if given.ratings else []
        return {int(item): stars for item, stars in [*rated, *((x, None) for x in viewed)]}

    return history


@pytest.mark.parametrize(
    "content",
    [
        '{"overall": 4.0, "vote": "9", "reviewerID": "a", "asin": "x"}\n'
        '{"overall": 3.0, "reviewerID": "b", "asin": "y"}',
        '{"rating": 4, "asin": "x1", "parent_asin": "x", "user_id": "a"}\n'
        '{"rating": 3, "asin": "y1", "parent_asin": "y", "user_id": "b"}',
        '"user" "item" "rating"\n"1" "a" "x" 4\n"2" "b" "y" 3\n',
        '"","user","item","rating"\n"1","a","x",4\n"2","b","y",3\n"3","b","z",NA\n',
        '"V1","V2","V3"\n"a","x",4\n"b","y",3\n',
        '"","V1","V2","V3"\n"1","a","x",4\n"2","b","y",3\n',
        "user,item,rating\na,x,4\nb,y,3\nc,x,NaN\nc,y,NULL\n",
        "cust_no,artistID,stars\na,x,4\nb,y,3\n",
        workbook(
            a={"A1": ["user", "item", "rating"], "A2": ["a", "x", 4]},
            b={"A1": ["user", "item", "rating"], "A2": ["b", "y", 3]},
            notes={"A1": ["by hand"]},
        ),
        zipped({"g/ratings.csv": "a,x,4\nb,y,3\n", "g/samples/ratings.csv": "a,x,4\n"}),
    ],
    ids=lambda value: str(value)[:25],
)
def test_ratings_as_other_programs_write_them(write, content):
    assert rows(write(content)) == [("a", "x", 4), ("b", "y", 3)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("user,item,rating\nŁuk,x,4\n".encode("cp1250"), {"encoding": "cp1250"}),
        ("user~item~rating\nŁuk~x~4\n", {"sep": "~"}),
        ("1,2,3\n4,5,6\nuser,item,rating\nŁuk,x,4\n", {"skip_rows": 2}),
        (workbook(a={"A1": ["a", "y", 1]}, b={"A1": ["Łuk", "x", 4]}), {"sheet": "b"}),
        (workbook(a={"A1": ["a", "y", 1]}, b={"A1": ["Łuk", "x", 4]}), {"sheet": 2}),
    ],
    ids=lambda value: str(value)[:25],
)
def test_each_guess_can_be_overruled(write, content, options):
    assert rows(write(content), **options) == [("Łuk", "x", 4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "Git LFS pointer"),
        (
            "".join(f"{k},{k % 9},{-1 if k % 5 == 0 else 10 - k % 9}\n" for k in range(1, 60)),
            "missing=-1",
        ),
        ("user,item,rating\n1,1,4\nNA,2,3\n", "line 3: the user 'NA' is empty"),
        (
            "user,item,rating\nann,1,4\n" + "".join(f"NULL,{k},3\n" for k in range(40)),
            "'NULL' is empty",
        ),
        ("".join(f"{k},7,{k},4\n" for k in range(1, 30)), "counts the rows from 1"),
        ("view,7,1,3\npurchase,7,2,4\n", "kinds of event"),
        (
            "user,item,rating,date\na,x,5,20190102\nb,y,3,20230501\nb,x,3,0\n",
            "line 4: .* not a time",
        ),
        ("user,item,mark\na,x,5\nb,y,3\n", "columns={'rating': 'mark'}.* events="),
        ("a,x,5000\nb,y,3\n", "scale=.* events="),
        (workbook(a={"A1": ["a", "x", 4], "XFD1048576": [1]}), "the cell XFD1048576"),
        ("user,item,rating" + "," * 100_000 + "\n" + "a,x,1\n" * 5000, "would swell"),
        ("".join(f'{{"user":1,"item":1,"k{k}":1}}\n' for k in range(9000)), "would swell"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_what_a_guess_could_get_wrong_is_refused(write, content, message):
    with pytest.raises(StarcastError, match=message):
        rows(write(content))


def test_a_parquet_file_that_swells_is_refused_by_its_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr("starcast.io.tabular.archives.FEW_CELLS", 1000)
    table = pl.select(user=pl.repeat(1, 10**6), item=1, rating=1)
    table.write_parquet(tmp_path / "bomb")
    with pytest.raises(StarcastError, match="would swell to 3,000,000 cells"):
        rows(tmp_path / "bomb")


def test_a_name_that_only_looks_like_no_value_is_a_user(write):
    assert [row[0] for row in rows(write("NA,1,4\nann,2,3\n2,2,1\n2.0,3,1\n"))] == [
        "2",
        "2",
        "NA",
        "ann",
    ]


def test_a_very_wide_matrix_is_read(write):
    n = 20_000
    header = ",".join(["user", *(f"c{k}" for k in range(n))])
    assert rows(write(f"{header}\na,4{',' * (n - 1)}\nb{',' * n}2\n"), wide=True) == [
        ("a", "c0", 4),
        ("b", f"c{n - 1}", 2),
    ]


def test_repeats_in_a_coo_matrix_are_not_summed():
    facts = starcast.inspect(scipy.sparse.coo_matrix(([4, 5, 1], ([0, 0, 1], [0, 0, 1]))))
    assert (facts["scale"], facts["repeats_dropped"]) == ([1, 5], 1)


def test_years_are_years(write):
    model = starcast.train(write("user,item,rating,date\na,x,5,2019\nb,y,3,2023\n"), "bias")
    assert starcast.inspect(model)["timestamps"] == ["2019-01-01", "2023-01-01"]
    updated = model.update(write("user,item,rating,date\na,x,3,2024\n"))
    assert updated.trained.interactions.table().row(0) == ("a", "x", 3, NEW_YEAR)


def test_one_odd_time_changes_no_other(write):
    times = [row[3] for row in rows(write("a,x,5,20240101\na,y,5,20240101\nb,y,3,1704067200\n"))]
    assert times == [NEW_YEAR] * 3


@pytest.mark.parametrize(
    ("header", "row", "extras"),
    [
        (
            "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID",
            "9,3,A MUG,2,2024-01-01 00:00:00,2.5,1",
            {"weight": 2, "timestamp": NEW_YEAR},
        ),
        (
            "timestamp,visitorid,event,itemid,transactionid",
            f"{NEW_YEAR}000,1,View,3,",
            {"timestamp": NEW_YEAR, "type": "view"},
        ),
        (
            "t_dat,customer_id,article_id,price,sales_channel_id",
            "2024-01-01,1,3,0.05,2",
            {"timestamp": NEW_YEAR},
        ),
        ("user-id,game-title,behavior-name,hours", "1,3,play,27", {"weight": 27, "type": "play"}),
        ("userID,artistID,weight", "1,3,316", {"weight": 316}),
        (
            "FeedbackType,UserId,ItemId,Timestamp",
            "star,1,3,2024-01-01T00:00:00Z",
            {"timestamp": NEW_YEAR, "type": "star"},
        ),
        (
            "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE",
            f"1,3,{NEW_YEAR},click",
            {"timestamp": NEW_YEAR, "type": "click"},
        ),
        ("user_id:token,item_id:token,play_hours:float", "1,3,2", {"weight": 2}),
        ("event_time,user_id,product_id", "2024-01-01 00:00:00 UTC,1,3", {"timestamp": NEW_YEAR}),
        ("user,item,timestamp", "1,3,1", {"position": 1}),
    ],
)
def test_shop_and_media_logs_are_events_with_no_option(write, header, row, extras):
    log = read_interactions(write(f"{header}\n{row}\n"))
    assert log.table().to_dicts() == [{"user": "1", "item": "3"} | extras]


def test_guests_and_cancellations_are_skipped_and_counted(write):
    lines = ["StockCode,Quantity,CustomerID", "3,1,7.0", "4,1,", "4,2,NA", "3,-1,7.0", "5,1,guest"]
    with pytest.warns(StarcastWarning, match="3 rows with no user. Skipped 1 row with a negative"):
        assert events(write("\n".join(lines))) == [{"user": "7.0", "item": "3", "weight": 1}]


def test_a_line_of_items_for_each_user(write):
    found = events(write("1 4 9 7\n2 8 5 6 4 11\n3 2 7\n"))
    assert [tuple(row.values()) for row in found[:4]] == [
        ("1", "4", 0),
        ("1", "9", 1),
        ("1", "7", 2),
        ("2", "8", 0),
    ]
    counted = events(write("2 4 7\n4 1 2 3 9\n1 5\n"))
    assert counted[1:3] == [{"user": "0", "item": "7"}, {"user": "1", "item": "1"}]


def test_a_folder_of_daily_files(tmp_path):
    (tmp_path / "2024-01-01.csv").write_text("user,item,rating\na,x,4")
    (tmp_path / "2024-01-02.csv").write_text("user,item,rating\r\nb,y,3\r\n")
    assert rows(tmp_path) == [("a", "x", 4), ("b", "y", 3)]
    (tmp_path / "2024-01-03.csv").write_bytes(gzip.compress(b"user,item,rating\nc,y,3\nc,z,?\n"))
    with pytest.raises(StarcastError, match=r"01-03\.csv, line 3: the rating"):
        rows(tmp_path)
    (tmp_path / "2024-01-03.csv").write_text("item,user,rating\ny,c,3\n")
    with pytest.raises(StarcastError, match=r"01-03\.csv starts unlike"):
        rows(tmp_path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "item_id:token\ttitle:token_seq\tclass:token_seq\n1\tBig Day\tComedy Drama\n",
            {":title": "Big Day", "class": "Comedy|Drama"},
        ),
        ('item,tags\n1,"[""a"", ""b c""]"\n', {"tags": "a|b c"}),
        ("item,tags\n1,\"[['a', 'b'], ['c']]\"\n", {"tags": "a|b|c"}),
        ("id,genres\n1,\"[{'id': 28, 'name': 'Action'}]\"\n", {"genres": "Action"}),
        (
            "1,2003,Love, Honour, and Obey\n2,NULL,Up\n",
            {":title": "Love, Honour, and Obey", "year": "2003"},
        ),
        (
            json.dumps({"title": "Soap", "parent_asin": "1", "categories": ["a", "b"]}),
            {":title": "Soap", "categories": "a|b"},
        ),
        (
            'item,title\n1,"Say \\""a\\"", \\""b\\"", more"\n',
            {":title": 'Say \\"a\\", \\"b\\", more'},
        ),
        ("item,title\n1,Acme® Soap™\n2,Иван\n", {":title": "Acme® Soap™"}),
    ],
)
def test_item_files(write, content, expected):
    assert read_attributes(write(content), "item").row(0, named=True) == {":id": "1"} | expected


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=30)


@given(st.lists(texts.map(lambda text: f"<{text}>"), min_size=1, max_size=5), st.booleans())
def test_any_unicode_text_comes_back_unchanged(tmp_path_factory, titles, has_mark):
    titles = [title.replace("\r\n", "\n") for title in titles]
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("item", "title"), *enumerate(titles)])
    path = tmp_path_factory.getbasetemp() / "titles"
    path.write_bytes(buffer.getvalue().encode("utf-8-sig" if has_mark else "utf-8"))
    assert read_attributes(path, "item")[":title"].to_list() == titles


@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("Amélie", "cp1252"),
        ("Иван Грозный", "cp1251"),
        ("霸王别姬", "gb18030"),
        ("となりのトトロ", "cp932"),
    ],
)
def test_another_encoding_is_read_and_named(write, caplog, title, encoding):
    with caplog.at_level(logging.INFO, "starcast.reading"):
        table = read_attributes(write(f"item,title\n1,{title}\n".encode(encoding)), "item")
    assert table[":title"].to_list() == [title]
    assert f"read as {encoding}" in caplog.text


def test_a_foreign_id_never_beats_the_title_beside_it(history):
    text = "Book Id,Title,My Rating,Exclusive Shelf\n"
    text += '1,"Cedar Tales (Woods, #2)",5,read\n99,Dune Tales,0,to-read\n'
    assert history(text) == {3: 5, 4: None}
    assert history("item,title,rating\n1,Amber Tales,5\n3,Cedar Tales,4\n4,Renamed,2\n") == {
        1: 5,
        3: 4,
        4: 2,
    }


def test_the_year_settles_remakes_and_unknown_titles_are_counted(history):
    text = "Date,Name,Year,Letterboxd URI,Rating\n"
    for name, year, stars in (
        ("Birch", 2016, 0.5),
        ("Amber", 2021, 5),
        ("Zinc", 1990, 3),
        ("Dune", 1991, 4),
    ):
        text += f"2024-01-05,{name} Tales,{year},x,{stars}\n"
    with pytest.warns(StarcastWarning, match="Skipped 2 rows with a title .* 'Amber Tales'"):
        assert history(text) == {11: 1, 4: 4}


def test_imdbs_ratings_come_to_the_models_scale(history):
    text = "Const,Your Rating,Date Rated,Title,IMDb Rating,Year\n"
    text += "tt01,4,2024-01-05,Dune Tales,7.1,1990\n"
    assert history(text) == {4: 2}


def test_a_viewing_history_has_no_stars(history, shelf, write):
    text = 'Title,Date\n"Dune Tales","1/25/24"\n'
    text += '"Show: Season 1: Pilot","1/26/24"\n"Birch Tales","1/27/24"\n'
    with pytest.warns(StarcastWarning, match="1 row .* the model lacks.* 1 row .* fits several"):
        assert history(text) == {4: None}
    with pytest.warns(StarcastWarning, match="Skipped 1 row"):
        assert set(shelf.recommend("new", only=write(text))["item"]) == {2, 4, 11}


def test_a_lone_name_that_is_an_id_and_a_title_is_refused(history):
    with pytest.raises(StarcastError, match=r"'7' could be Grove Tales .* 7 \(1995\)"):
        history("7\n")
    assert history("item\n7\n") == {7: None}


def test_a_historys_users_are_never_merged(shelf, write):
    two = write("cust_no,item,rating\na,1,5\nb,2,5\n")
    assert set(shelf.recommend(history=two)["user"]) == {"a", "b"}
    unusual = write("panel_id,item,rating\na,1,5\na,3,5\nb,2,5\n")
    with pytest.raises(StarcastError, match=r"'panel_id' could hold users.*Input\(history"):
        shelf.recommend(history=unusual)
    assert set(shelf.recommend(history=unusual, columns={"user": 1})["user"]) == {"a", "b"}


def test_a_command_says_how_it_read_every_input_and_takes_options_for_each(run, write):
    write("who;item;note;day\n1;3;x;01/02/2020\n;4;y;03/04/2020\n", "e.csv")
    assert "--column events.user=NAME" in run("train r.csv --events e.csv -o n", status=1).err
    options = "--column events.user=who --column events.timestamp=day"
    line = f"train r.csv --model bias --events e.csv --items films.csv -o n {options}"
    assert "--date-format events=%d/%m/%Y" in run(line, status=1).err
    said = run(f"{line} --date-format events=%d/%m/%Y").err
    assert "e.csv: Read 1 event, by 1 user of 1 item. By the header, user is who" in said
    assert "Ignored note." in said and "Skipped 1 row with no user" in said
    assert "films.csv: Read 240 items" in said

    write("item,rating\n1,5\n2,99\n", "h.csv")
    assert "--missing history=" in run("recommend m --history h.csv", status=1).err
    for option in ("--missing history=99", "--missing 99"):
        assert "h.csv: Read 2 rows" in run(f"recommend m --history h.csv {option}").err
    assert "no such file is given" in run("recommend m --user 1 --sep items=;", status=2).err
