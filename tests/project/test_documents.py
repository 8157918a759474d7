"""The manual's commands run, its C compiles, and its links lead somewhere.

In a ```sh block, the lines that use emx-cgen, cc, an example or a program built from one are run, in a folder that
holds examples/. A ```c block is compiled, with the folders of the headers written so far on the include path, and a
```python block that calls emx_cgen.compile or load is run. `<!-- not run -->` on the line before a block exempts it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from c_support import build

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.cli.arguments import build_parser

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("C*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNABLE = re.compile(r"emx-cgen (?!conformance)|cc |\./|python examples/")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_line(line, capsys):
    words = shlex.split(line, comments=True)
    if words[0] == "emx-cgen" and not {"|", ">", "&&"} & set(words):  # in this process, which saves a second
        status, output = main(words[1:]), "".join(capsys.readouterr())
    else:
        python = shlex.quote(sys.executable)
        script = f'python() {{ {python} "$@"; }}; emx-cgen() {{ python -m emx_cgen "$@"; }}; {line}'
        result = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True)
        status, output = result.returncode, result.stdout + result.stderr
    if status and (missing := re.search(r".*was not found; install it.*", output)):
        pytest.skip(missing[0])
    assert status == 0, f"{line}\n{output}"


@each_page
def test_commands_run_and_code_compiles(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for exempt, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "sh" and not exempt:
            for line in filter(RUNNABLE.match, text.replace("\\\n", "").splitlines()):
                run_line(line, capsys)
        elif language == "c" and not exempt:
            Path("block.c").write_text(text)
            includes = sorted({f"-I{header.parent}" for header in Path().rglob("*.h")})
            build(tmp_path, "-Wno-unused-function", *includes, "-c", "block.c")
        elif language == "python" and not exempt and re.search(r"emx_cgen\.(compile|load)\(", text):
            exec(text, {})


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    if not (target := page.parent / file if file else page).exists():
        return False
    headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub(r"`[^`\n]*`", "", text))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("command", ["compile", "verify", "check"])
def test_every_flag_is_in_the_manual(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    flags = set(re.findall(r"(?:^  |, )(--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    manual = set(re.findall(r"--[\w-]+", "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    assert len(flags) > 15 and flags <= manual


@pytest.mark.slow
def test_the_example_program_sees_a_triangle(tmp_path, monkeypatch, capsys):
    """With the model in the repository, and with one that the script has just trained."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    *steps, program = re.findall(r"^ \*   (.*)", Path("examples/classify.c").read_text(), re.MULTILINE)
    for retrain in (False, True):
        if retrain:
            command = [sys.executable, "examples/train_shapes.py", "--steps=300"]
            printed = subprocess.check_output(command, text=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
            assert float(re.search(r"([\d.]+)%", printed)[1]) > 85
        for line in steps:
            run_line(line, capsys)
        assert float(re.search(r"triangle +([\d.]+)%", subprocess.check_output(program, text=True))[1]) > 50


def test_the_readme_shows_real_output():
    (shown,) = re.findall(r"```c\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)
    assert shown in emx_cgen.compile(ROOT / "examples/shapes.onnx", input_dims={"batch": 1}).files["model.c"]


def test_the_walk_through_the_stages_shows_real_output(capsys):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    parts = re.split(r"== after (\S+) ==\n", capsys.readouterr().out)
    printed = dict(zip(parts[1::2], parts[2::2]))
    before, covered = dict(zip(parts[3::2], parts[2::2])), []
    for heading, text in re.findall(r"^### (.*)\n((?:(?!^##)[\s\S])*)", page, re.MULTILINE):
        for stage in re.findall(r"`(.*?)`", heading):
            covered.append(stage)
            shown = [line for _, _, block in BLOCK.findall(text) for line in block.splitlines()]
            real = iter(printed[stage].splitlines())
            assert all(line in real for line in shown), stage
            assert shown and printed[stage] != before.get(stage), stage
    unchanged = re.findall(r"^\| `(.*?)` \|", page.partition("## Stages that leave")[2], re.MULTILINE)
    assert unchanged == [stage for stage in printed if printed[stage] == before.get(stage)]
    (c,) = re.findall(r"```c\n(.*?)```", page, re.DOTALL)
    assert c in emx_cgen.compile(scope["model"], target="cortex-m4").files["model.c"]
    assert covered == [stage for stage in printed if stage not in unchanged]
