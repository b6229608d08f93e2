"""The manual's commands and examples run, and its reference pages are complete."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from configparser import ConfigParser
from pathlib import Path
from typing import get_args

import pytest
from samples import run_r

from gapmend import imputation, pipelines, storage
from gapmend.pipelines.cli import cli
from gapmend.pipelines.config import BatchConfig, JobConfig, read_job_file

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
GUIDE = PAGES[ROOT / "docs/extending.md"]
MANUAL = "\n".join(text for text in PAGES.values() if text != GUIDE)
RELEASED = (ROOT / "tests/released_examples.md").read_text()


def find_blocks(language, text=MANUAL):
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks
    return blocks


def run_console_blocks(page, run):
    """Run a page's commands. Each must print the lines below it, apart from the numbers."""
    for step in "".join(find_blocks("console", page)).split("$ gapmend ")[1:]:
        line, *quoted = step.splitlines()
        printed = run(words := shlex.split(line))
        for start in (text.removesuffix(" ...") for text in quoted):
            assert re.sub(r"[\d.]+", "#", start) in re.sub(r"[\d.]+", "#", printed)
        assert "-o" not in words or Path(words[words.index("-o") + 1], "summary.json").exists()


@pytest.fixture(autouse=True)
def demo(tmp_path, monkeypatch, demo_source):
    shutil.copytree(demo_source, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command(capsys):
    return lambda words: cli(words, standalone_mode=False) or capsys.readouterr().out


@pytest.mark.parametrize(
    "path",
    [x for x, text in PAGES.items() if "```console" in text and text != GUIDE],
    ids=lambda x: x.stem,
)
def test_commands(run_command, path):
    run_console_blocks(PAGES[path], run_command)


def test_server_commands_parse():
    lines = re.findall(r"(?m)^gapmend (.*)", "".join(find_blocks("sh", MANUAL + RELEASED)))
    assert len(lines) > 3
    for name, *words in map(shlex.split, lines):
        assert cli.commands[name].make_context(name, words).params


def test_python(capsys):
    for block in find_blocks("python"):
        exec(block, {})
    assert "Results are in from_python" in capsys.readouterr().out


def test_r(run_command):
    run_console_blocks(tutorial := PAGES[ROOT / "docs/cohorts.md"], run_command)
    script = find_blocks("r", tutorial)[0] + "cat(sum(q <= 1), sum(q < 0.05))"
    tested, significant = map(int, run_r(script).split()[-2:])
    assert tested == 300 and significant < 10  # The demo's halves do not differ.


def test_plugin_package(tmp_path):
    for name, text in re.findall(r"(?s)`([\w.]+)`:\n\n```\w+\n(.*?)```", GUIDE):
        Path(name).write_text(text)
    groups = tomllib.loads(Path("pyproject.toml").read_text())["project"]["entry-points"]
    (metadata := Path("lab_plugins-1.0.dist-info")).mkdir()
    (metadata / "METADATA").write_text("Name: lab-plugins\nVersion: 1.0\n")
    (parser := ConfigParser()).read_dict(groups)
    with (metadata / "entry_points.txt").open("w") as file:
        parser.write(file)
    # Python puts the working directory on sys.path, which installs the package.
    command = [sys.executable, "-c", "from gapmend.pipelines.cli import main; main()"]
    run_console_blocks(GUIDE, lambda words: subprocess.check_output(command + words, text=True))


def test_released_examples(run_command):
    """An example that the manual still has verbatim is run by the other tests."""
    for section in RELEASED.split("\n## ")[1:]:
        commands = re.findall(r"(?m)^\$ gapmend (.*)", section)
        if not all(f"$ gapmend {line}\n" in MANUAL for line in commands):
            run_console_blocks(section, run_command)
    for block in (x for x in find_blocks("python", RELEASED) if x not in MANUAL):
        exec(block, {})
    assert all(block in MANUAL for block in find_blocks("r", RELEASED))


def test_job_files():
    kinds = set()
    for block in find_blocks("toml", MANUAL + RELEASED):
        Path("job.toml").write_text(block)
        kinds.add(type(read_job_file("job.toml", {})).__name__)
    assert kinds >= {"PhyloConfig", "OmicsConfig", "BatchConfig"}


def test_study_job_files():
    files = sorted(ROOT.glob("studies/*.toml"))
    assert {file.name for file in files} == set(
        re.findall(r"`((?:trees|cohort)-\w+.toml)`", MANUAL)
    )
    for file in files:
        layers = {"layers": {"mirna": "a", "mrna": "b"}}
        paths = layers if file.name.startswith("cohort") else {"input": "a"}
        assert read_job_file(str(file), paths | {"output": "out"}).replicates >= 10


def test_every_option_is_documented():
    commands = [*cli.commands.values(), *cli.commands["study"].commands.values()]
    options = {each.opts[-1] for command in commands for each in command.params}
    assert not {option for option in options if option[0] == "-" and f"`{option}" not in MANUAL}


def test_every_key_and_function_is_documented():
    keys = {key for model in (*get_args(JobConfig), BatchConfig) for key in model.model_fields}
    assert not {key for key in keys if f"`{key}`" not in PAGES[ROOT / "docs/job-files.md"]}
    names = {*imputation.__all__, *storage.__all__, *pipelines.__all__}
    assert not {name for name in names if f"`{name}" not in PAGES[ROOT / "docs/python.md"]}


def test_links():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / file if file else path).read_text()
            headings = re.findall(r"(?m)^#+ (.*)", target.lower())
            anchors = {re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings}
            assert not anchor or anchor in anchors, (path.name, file, anchor)


def test_output_directories_are_distinct():
    directories = re.findall(r" -o (\w+)", "".join(find_blocks("console")))
    assert len(set(directories)) == len(directories) > 5
