import contextlib
import io
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import starcast

COMMAND = [sys.executable, "-m", "starcast"]


def table(text):
    schema = {"user": pl.String, "item": pl.String}
    return pl.read_csv(io.StringIO(text), schema_overrides=schema)


def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": "1"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with os.fdopen(ours, "rb", 0) as screen:
            shown = b""
            with contextlib.suppress(OSError):  # how Linux ends a terminal
                while block := screen.read(4096):
                    shown += block
    return shown.decode()


def test_probabilities_and_a_study_from_the_command(run):
    columns = table(run("predict m r.csv --probabilities").out).columns
    assert columns[4:] == ["median", "sd", "low", "high", "p_1", "p_2", "p_3", "p_4", "p_5"]
    printed = run("reproduce nsvade r.csv --quick --seeds 1")
    assert printed.out.startswith("claim,data,verdict") and "[3/9] r.csv, seed 0" in printed.err
    assert Path("nsvade-quick.html").exists()


def test_an_update_may_replace_its_model_and_succeeds_with_nothing_new(run):
    Path("new.csv").write_text("user,item,rating\nann,1,5\nann,new,4\n")
    assert "2 new ratings, 1 new user and 1 new item" in run("update m new.csv -o m").err
    assert table(run("predict m new.csv").out)["basis"].to_list() == ["model"] * 2
    before = Path("m").read_bytes()
    for rows in ("user,item,rating\n", "", Path("r.csv").read_text()):
        Path("new.csv").write_text(rows)
        assert "Nothing is new" in run("update m new.csv -o m").err
    Path("new.csv").write_text("user,item,rating\nann,2,55\n")
    assert "line 2: the rating '55' is outside the scale" in run("update m new.csv -o m", 1).err
    assert Path("m").read_bytes() == before


def test_a_model_says_what_it_cannot_use(run, timed, films):
    timed.write_csv("r.csv")
    films.write_csv("films.csv")
    notes = run("train r.csv -o m --model bias --items films.csv --events r.csv --effort best").err
    for words in ("cannot use item attributes or events", "not use timestamps", "no effort to set"):
        assert words in notes
    assert "genre (6 tags)" in run("train r.csv -o m --items films.csv --effort quick").err
    assert "RMSE gain" in run("inspect m").out


def test_a_wide_table_loses_nothing_in_a_terminal(run):
    Path("half.csv").write_text("".join(f"9999{k % 7},{k},{k % 10 / 2 + 0.5}\n" for k in range(30)))
    run("train half.csv -o m --model bias")
    shown = in_a_terminal("predict", "m", "half.csv", "--probabilities")
    assert max(map(len, re.sub(r"\x1b\[\d*m", "", shown).splitlines())) <= 120
    assert {"99996", "prediction", "median", "p_0.5", "p_4.5", "p_5"} <= set(
        re.findall(r"[\w.]+", re.sub(r"\x1b\[\d*m", "", shown))
    )


def test_the_commands_give_what_python_gives(run):
    run("split r.csv -o s --seed 2")
    printed = run(
        "train s/train.csv -o a --items films.csv --seed 4 "
        "--model autorec --set side=user --set epochs=5"
    )
    assert printed.out == ""
    assert "validation RMSE" in printed.err
    expected = starcast.train(
        "s/train.csv", "autorec side=user epochs=5", items="films.csv", seed=4
    )
    for line, result in {
        "predict a s/pairs.csv": expected.predict("s/pairs.csv"),
        "predict a s/pairs.csv --history s/test.csv": expected.predict(
            "s/pairs.csv", history="s/test.csv"
        ),
        "recommend a --user 3 1 --user 2 -n 4": expected.recommend(["3", "1", "2"], 4),
        "recommend a --all": expected.recommend(all=True),
        "recommend a --history s/test.csv": expected.recommend(history="s/test.csv"),
    }.items():
        assert_frame_equal(table(run(line).out), result)


@pytest.mark.parametrize(
    ("name", "read"),
    [("o.csv", pl.read_csv), ("o.parquet", pl.read_parquet), ("o.jsonl", pl.read_ndjson)],
)
def test_output_goes_by_extension(run, name, read):
    assert run(f"recommend m --user 1 -o {name}").out == ""
    assert read(name)["title"].equals(starcast.load("m").recommend(1)["title"])


def test_evaluate_and_inspect_as_json(run, ratings):
    rows = json.loads(run('evaluate r.csv --model bias --model "autorec epochs=3" --json').out)
    assert [row["model"] for row in rows] == ["bias", "autorec epochs=3"]
    assert rows[0]["rmse"] == starcast.evaluate(ratings, "bias")["rmse"][0]
    for file in ("r.csv", "m"):
        assert json.loads(run(f"inspect {file} --json").out)["ratings"] == len(ratings)
        assert "1 to 5" in run(f"inspect {file}").out


def test_folds_go_into_folders(run, ratings):
    run("split r.csv -o s --folds 2")
    assert sum(len(pl.read_csv(f"s/fold-{n}/test.csv")) for n in (1, 2)) == len(ratings)
    assert pl.read_csv("s/fold-1/pairs.csv").columns == ["user", "item"]


def test_what_was_dropped_or_guessed_is_said(run):
    Path("x.csv").write_text("1,1,4\n1,1,5\n1,2,\nzed,2,3\n")
    Path("h.csv").write_text("me,1,4\nme,9,4\n")
    notes = run("train x.csv -o x --model bias").err
    for said in ("2 ratings from 3 to 5", "no header", "1 repeated rating", "1 row with an empty"):
        assert said in notes
    assert "Skipped 1 of the history's 2" in run("recommend x --history h.csv").err
    assert "1 of 4 rows" in run("predict m x.csv").err
    assert "Check the ids" in run("recommend m --user nobody").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv -o x", "Cannot read absent.csv"),
        ("train r.csv -o r.csv", "also an input"),
        ("train r.csv --items films.csv -o ./films.csv", "also an input"),
        ("train r.csv -o absent/x", "folder does not exist"),
        ("train r.csv -o .", "not a plain file"),
        ("train r.csv -o x --set side=user", "These models have: autorec, cf-nade"),
        ("train r.csv -o x --model autorec --set sides=user", "Did you mean 'side'"),
        ("train r.csv -o x --threads 0", "1 or more"),
        ("train r.csv -o x --scale 5", "--scale 1,5"),
        (
            "train r.csv -o x --model autorec --set learning_rate=1e20 --set activation=identity",
            "diverged",
        ),
        ("predict r.csv r.csv", "not a Starcast model"),
        ("predict m r.csv -o r.csv", "also an input"),
        ("predict m r.csv -o x.xlsx", ".parquet"),
        ("train r.csv -o films.csv", "is a data file"),
        ("split r.csv -o m", "Cannot make the folder"),
        ("demo -o .", "films.csv exists already"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = run(line, status=1)
    assert printed.out == ""
    assert message in printed.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_split_replaces_neither_its_input_nor_a_strangers_file(run):
    Path("r.csv").rename("test.csv")
    assert "also an input" in run("split test.csv -o .", status=1).err
    Path("r.csv").write_bytes(Path("test.csv").read_bytes())
    assert "not from an earlier split" in run("split r.csv -o .", status=1).err
    assert not Path("train.csv").exists()


def test_a_list_needs_someone_to_be_for(run):
    assert "whose list" in run("recommend m", status=2).err
    assert "extra argument" in run("recommend m --user 1 -n 1 5", status=2).err


def test_a_network_that_learnt_nothing_says_so(run):
    assert (
        "has learnt no tastes"
        in run("train r.csv -o x --model autorec --set learning_rate=100").err
    )


def test_text_stays_text_in_spreadsheets_and_terminals(run):
    titles = ["=1+1", "@home", "[bold]x[/bold]", "\x1b[2Jgone", "plain"]
    items = ["=cmd()", "'=x", "-7", "@ann", "+A(1)"]
    rows = [("u", item, 5 - place) for place, item in enumerate(items)]
    starcast.train(rows, "bias", items=list(zip(items, titles, strict=True))).save("t")
    run("recommend t --user new -o o.csv")
    written = pl.read_csv("o.csv")
    assert written["title"].to_list() == ["'=1+1", "'@home", *titles[2:]]
    assert written["item"].to_list() == ["'=cmd()", "''=x", "-7", "@ann", "'+A(1)"]
    assert starcast.load("t").predict("o.csv", history={"-7": 3})["item"].to_list() == items

    shown = in_a_terminal("recommend", "t", "--user", "new")
    assert "\x1b[2J" not in shown
    for title in ("=1+1", "[bold]x[/bold]", r"\x1b[2Jgone", "───"):
        assert title in shown


def test_a_terminal_gets_a_progress_bar(run):
    shown = in_a_terminal("train", "r.csv", "--effort=quick", "--ranker=none", "-o", "x")
    assert "━" in shown
    assert "validation RMSE" in shown


def test_ctrl_c_stops_cleanly_and_keeps_the_old_model(run):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    arguments = shlex.split("train r.csv -o m --model autorec --set epochs=100000")
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a runner may ignore it
    ) as process:
        next(line for line in process.stderr if "epoch" in line)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "Stopped" in rest
    assert "Traceback" not in rest
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "spared"),
    [("--help", {"numpy", "polars", "pydantic"}), ("recommend a --history r.csv", set())],
)
def test_only_training_loads_the_heavy_libraries(run, line, spared):
    run("train r.csv -o a --model autorec --set epochs=1")
    command = [sys.executable, "-X", "importtime", "-m", "starcast", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", *spared}


@pytest.mark.usefixtures("short_training")
def test_the_demo_writes_its_sample(run, small_sample):
    assert "Starcast recommends" in run("demo -o sample").out
    assert starcast.inspect("sample/history.csv")["ratings"] == 12


def test_the_demo_shows_tastes_that_a_reader_can_recognise():
    result = starcast.demo()
    autorec, bias = result.errors["rmse"]
    assert autorec < bias - 0.2
    for visitor, genre in (("a space fan", "Space"), ("a parent", "Cartoon")):
        assert len(result.recommendations.filter(user=visitor, genre=genre)) >= 4


def test_lists_similar_items_and_reasons_from_the_command(run):
    Path("mine.csv").write_text("title,stars\nstarship veldra,5\nThe Zyrane Nebula,4\n")
    Path("stock.txt").write_text("".join(f"{item}\n" for item in range(1, 41)))
    expected = starcast.load("m").recommend(
        history="mine.csv", only="stock.txt", liked=5, variety=0.5
    )
    listed = run(
        "recommend m --history mine.csv --only stock.txt --liked 5 --variety 0.5 --at last"
    )
    assert_frame_equal(table(listed.out), expected)
    like = run("similar m 'starship veldra' -n 3")
    assert "Like Starship Veldra" in like.err and len(table(like.out)) == 3
    assert table(run(f"explain m me {expected['item'][0]} --history mine.csv").out)["item"][0] in (
        "1",
        "11",
    )


def test_reading_options_reach_every_command(run):
    Path("x.csv").write_text("a;b;c\n" + "".join(f"{k};{k % 3};{k % 6}\n" for k in range(60)))
    named = "--column user=a --column item=b --column rating=3 --missing 0"
    assert "Skipped 10 rows with the rating 0" in run(f"train x.csv -o x --model bias {named}").err
    for line in (
        "inspect x.csv",
        "split x.csv -o s",
        "evaluate x.csv --model bias",
        "update m x.csv -o n",
        "predict x x.csv",
    ):
        run(line, status=1)
        run(f"{line} {named}")


@pytest.mark.parametrize(
    ("content", "in_python", "in_a_command"),
    [
        ("user,item,rating\n1,1,?\n", "as missing=...", "as --missing if"),
        ("who,item,rating\n1,1,4\n", "columns={'user': 'NAME'}", "--column user=NAME"),
        ("1,2,3,4,5\n", "wide=True", "give --wide if"),
        ("a,x,4,01/02/2024\n", "date_format='%d/%m/%Y'", "--date-format %d/%m/%Y"),
    ],
)
def test_a_remedy_is_spelt_as_its_reader_would_write_it(run, content, in_python, in_a_command):
    Path("x.csv").write_text(content)
    assert in_a_command in run("inspect x.csv", status=1).err
    with pytest.raises(starcast.StarcastError, match=re.escape(in_python)):
        starcast.inspect("x.csv")
