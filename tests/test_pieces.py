"""A long text is read in pieces, and gives what it would give whole: the table, or the message."""

import gzip
import warnings

import numpy as np
import pytest

from starcast import Input, StarcastError
from starcast.io.readers import read_interactions
from starcast.io.tabular import archives, pieces

HEADER = "user,item,rating,timestamp\n"
LINES = [f"{k // 9 + 1},{k * 7 % 101},{k % 5 + 1},{1_600_000_000 + 977 * k}\n" for k in range(1200)]
TEXT = HEADER + "".join(LINES)
SPACED = "Ratings\n\n" + TEXT.replace("7\n", "7\n\n")
EVENTS = "".join(f"{k % 50},{k % 31},{10**9 + k}\n" for k in range(1200))
REVIEWS = [
    line[:-1] + (',"good,\nor ""not""\nat all"\n' if k % 3 else ",dull\n")
    for k, line in enumerate(LINES)
]
REVIEWED = HEADER[:-1] + ",review\n" + "".join(REVIEWS)
BLOCKS = "".join(
    f"{item}:\n" + "".join(f"{user},{user % 5 + 1},2005-09-06\n" for user in range(1, 9 * item))
    for item in range(1, 20)
)


def with_line(line, lines=LINES, header=HEADER):
    return header + "".join([*lines[:1000], line, *lines[1000:]])


TEXTS = {
    "plain": TEXT,
    "no header or last line end": "".join(LINES)[:-1],
    "a title, blank lines and CRLF": SPACED.replace("\n", "\r\n"),
    "double colons": "".join(LINES).replace(",", "::"),
    "lines within quotes": REVIEWED,
    "a fault after those": with_line("1,2,x,5,y\n", REVIEWS, HEADER[:-1] + ",review\n"),
    "a stray quote": with_line('7,12" pizza,3,1600000000\n').replace(",", "\t"),
    "a quote in a title": '# Export\n# of 12" records\n' + TEXT.replace("user,item", "item,user"),
    "a quote that opens a title": '# "Export\n' + REVIEWED,
    "an escaped quote": REVIEWED.replace(",dull\n", ',"a 12\\" disc"\n', 1),
    "blocks": BLOCKS,
    "blocks after a byte order mark": "\ufeff" + BLOCKS,
    "little early evidence of the encoding": (
        TEXT.replace("\n9,", "\n①,") + "山田太郎,これは日本語の映画です,3,1600000000\n" * 40
    ).encode("cp932"),
    "a fault in blocks": BLOCKS + "5,x,2005-09-06\n",
    "a late accent": with_line("Zoë Müller,crème brûlée,3,1600000000\n").encode("cp1252"),
    "UTF-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode()),
    "a late date": with_line("7,8,3,2020-10-31\n"),
    "a late decimal comma": with_line('7,8,"3,5",1600000000\n'),
    "an id in another form": with_line("7.0,8,3,1600000000\n"),
    "an empty rating": with_line("7,8,,1600000000\n"),
    "a missing id": with_line("NA,8,3,1600000000\n"),
    "a rounded id": with_line("7,9.78044E+12,3,1600000000\n"),
    "a short row": with_line("7,8\n"),
    "a long row": with_line("7,8,3,1600000000,9\n"),
    "an outlier": with_line("7,8,55,1600000000\n"),
    "events": "user,item,timestamp\n" + EVENTS,
    "a line for each user": "".join(
        " ".join(map(str, [user, *range(user, 2 * user + 3)])) + "\n" for user in range(1, 90)
    ),
}


def outcome(source):
    try:
        with warnings.catch_warnings(action="ignore"):
            log = read_interactions(source)
    except StarcastError as error:
        return str(error)
    return (log.events.table if log.events else log.table()).rows()


@pytest.fixture
def in_pieces(monkeypatch):
    def read(source, size):
        with monkeypatch.context() as patch:
            patch.setattr(archives, "CHUNK_BYTES", size)
            patch.setattr(pieces, "HEAD_BYTES", 2500)
            return outcome(source)

    return read


@pytest.mark.parametrize("name", TEXTS)
def test_pieces_give_what_the_whole_gives(tmp_path, in_pieces, name):
    text, path = TEXTS[name], tmp_path / "ratings"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    for size in np.random.default_rng(0).integers(3000, 9000, 3).tolist():
        assert in_pieces(path, size) == outcome(path)


@pytest.mark.parametrize("header", ["", HEADER])
def test_a_fault_in_one_of_many_files_is_located(tmp_path, in_pieces, header):
    for day in range(12):
        (tmp_path / f"{day:02}.csv").write_text(header + "".join(LINES[100 * day :][:100]))
    assert len(in_pieces(tmp_path, 8000)) == len(outcome(tmp_path)) == len(LINES)
    (tmp_path / "09.csv").write_text(header + "1,2,x,1600000000\n")
    for message in (in_pieces(tmp_path, 8000), outcome(tmp_path)):
        assert f"09.csv, line {1 + bool(header)}: the rating 'x'" in message


def test_only_a_piece_of_the_text_is_parsed_at_a_time(tmp_path, in_pieces, monkeypatch):
    sizes, parse = [], pieces.RawTable.parse

    def noting(text, *others):
        sizes.append(len(text.data))
        return parse(text, *others)

    monkeypatch.setattr(pieces.RawTable, "parse", noting)
    (tmp_path / "ratings").write_text('Exported\n12" discs\n' + TEXT)
    assert len(in_pieces(Input(tmp_path / "ratings", skip_rows=2), 3000)) == len(LINES)
    assert max(sizes) < len(TEXT) / 4
