"""The README, the docs, the examples and the help say what is true."""

import os
import re
import shlex
import shutil
import subprocess

import click
import pytest
from support import CHECKOUT
from support.machine import need

from jobwise.cli.main import jobwise

ROOT = CHECKOUT
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CONTRIBUTING.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def leaves(group=jobwise, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from leaves(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(leaves())


def blocks(page):
    return re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text())


def check_options(line):
    words = shlex.split(line, comments=True)[1:]
    name = next(name for name in COMMANDS if words[: len(name.split())] == name.split())
    own = words[: words.index("--")] if "--" in words else words
    known = {option for param in COMMANDS[name].params for option in param.opts}
    assert {word.partition("=")[0] for word in own if re.fullmatch(r"--\S+", word)} <= known, line


def test_the_readmes_commands_do_what_it_says(pool):
    need("cc", "mpicc", "python3")
    shutil.copytree(ROOT / "examples", pool.folder, dirs_exist_ok=True)
    pool.start(2)
    said = {}
    for line in "".join(blocks(PAGES[0])).splitlines():
        command = line.partition("#")[0].strip()
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=pool.folder,
            env=pool.env,
            input="",
            capture_output=True,
            text=True,
        )
        fails = "./heat" in command or "wait --all" in command
        assert bool(done.returncode) == fails, done
        said[command] = done.stdout + done.stderr
    shown = re.search(r"(?s)pointer\.\n\n(.*?)```", PAGES[0].read_text())[1]
    assert set(shown.splitlines()) <= set(said["jobwise run -- ./heat"].splitlines())
    assert [job["state"] for job in pool.json("list")] == [
        "failed",
        "completed",
        "failed",
        "completed",
        "completed",
    ]
    assert "rate=5" in said["jobwise why"]
    assert f"slurm-123.out\n{said['jobwise why slurm-123.out']}```" in PAGES[0].read_text()
    assert pool("logs", 5).stdout == "The count went through 2 ranks.\n"


def test_the_gpu_example_without_a_card(pool):
    need("nvcc")
    subprocess.run(
        ["nvcc", "-g", ROOT / "examples/scale.cu", "-o", pool.folder / "scale"], check=True
    )
    why = pool.why(pool.finish("--", "./scale"))
    assert (why["cause"], why["also"][0]["cause"]) == ("null-dereference", "gpu-unavailable")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_a_true_example(name):
    examples = re.findall(
        rf"jobwise {name}\b.*?(?=  |$)", COMMANDS[name].help.partition("Example")[2], re.M
    )
    assert examples
    for example in examples:
        check_options(example)


@each_page
def test_a_page_uses_only_commands_and_options_that_exist(page):
    for line in re.findall(r"(?m)^jobwise .*", "".join(blocks(page)).replace("\\\n", "")):
        check_options(line)


@each_page
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", one).lower() for one in re.findall(r"(?m)^#+ (.*)", target)
        ]
        assert not anchor or anchor in [one.replace(" ", "-") for one in headings]
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


@pytest.mark.parametrize("name", ["architecture", "extending"])
def test_the_files_that_a_contributor_is_sent_to_exist(name):
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / f"docs/{name}.md").read_text())
    folders = (ROOT, ROOT / "src/jobwise")
    named = [path.replace("NAME", "slurm") for path in paths]
    assert [path for path in named if not any((f / path).exists() for f in folders)] == []
    assert named


def test_bash_completes_commands_options_files_and_jobs(pool):
    def completions(line):
        script = """eval "$(_JOBWISE_COMPLETE=bash_source jobwise)"
            compopt() { echo "$2"; }
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _jobwise_completion jobwise; echo "${COMPREPLY[@]}" """
        words = ["bash", "-c", script, "bash", "jobwise", *line.split(" ")]
        return subprocess.check_output(words, env=pool.env, text=True).split()

    assert completions("sub") == ["submit"]
    assert completions("update --arr") == ["--array-limit"]
    assert completions("submit fi") == completions("why slurm-") == ["default"]  # bash's own files
    assert completions("cancel ") == []
    assert not os.path.exists(pool.home)
    pool.submit("--hold", "--", "true")
    assert completions("cancel ") == completions("why 1") == ["1"]
