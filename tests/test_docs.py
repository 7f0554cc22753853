"""The docs' examples run, and their tables say what the code does."""

import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest
import typer

import starcast
from starcast.cli import main
from starcast.cli.app import app
from starcast.models import MODELS
from starcast.ranking import RANKERS
from starcast.settings import show

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / name).read_text("utf-8")


def settings_table(model):
    rows = []
    for name, field in model.model_fields.items():
        default = "See below" if field.default is None else f"`{field.default}`"
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(["| Setting | Default | Meaning |", "| --- | --- | --- |", *rows])


@pytest.mark.parametrize(
    "name", ["README.md", "docs/guide.md", "docs/extending.md", "docs/scale.md", "docs/tuning.md"]
)
@pytest.mark.usefixtures("short_training")
def test_examples_run(name, tmp_path, monkeypatch, one_epoch, small_sample):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page(name), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if module := re.match(r"# (\w+\.py)\n", code):
            assert len(code.splitlines()) < 50
            Path(module[1]).write_text(code, "utf-8")
            continue
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            with pytest.raises(SystemExit, match=r"^0$"):
                main()


@pytest.mark.parametrize("name", MODELS)
def test_settings_are_documented(name):
    table = settings_table(MODELS[name])
    pages = [path.read_text("utf-8") for path in ROOT.glob("docs/models/*.md")]
    (own,) = (text for text in pages if f"# {name}\n" in text)
    assert set(table.splitlines()) <= set(own.splitlines()), f"Its page should hold:\n{table}"


@pytest.mark.parametrize("ranker", [each for each in RANKERS.values() if each.model_fields])
def test_rankers_settings_are_documented(ranker):
    for name, field in ranker.model_fields.items():
        default = "By the data" if field.default is None else f"`{show(field.default)}`"
        assert f"| `{name}` | {default} | {field.description} |" in page("docs/lists.md")


def test_links_lead_somewhere():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
            target = path.parent / file if file else path
            assert target.exists(), f"{path.name}: {file}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{path.name}: {file}#{anchor}"


def test_the_reference_names_every_option_and_argument():
    reference = (page("docs/reference.md") + page("docs/inputs.md")).replace("**", "")
    for command in typer.main.get_command(app).commands.values():
        for option in command.params:
            if option.param_type_name == "option":
                assert re.search(f"`{option.opts[0]}[ `]", reference)
    methods = [
        f for name, f in vars(starcast.Recommender).items() if name[0] != "_" and callable(f)
    ]
    functions = starcast.train, starcast.evaluate, starcast.split, starcast.reproduce, starcast.demo
    for function in (*functions, starcast.tune, starcast.generate, *methods):
        names = [name for name in inspect.signature(function).parameters if name != "self"]
        assert f"{function.__name__}({', '.join(names)})" in reference.replace("*, ", "")
