"""Resolution is checked against the real loader and the real kernel."""

import os
import platform
import re
import shutil
import subprocess
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.machine import build, need

from jobwise.context import libraries
from jobwise.context.capture import capture
from jobwise.context.command import find_command, interpreter_of
from jobwise.diagnosis.differences import differences
from jobwise.model.job.context import Context
from jobwise.system.elf import read_linking

PATH = {b"PATH": b"/usr/bin:/bin"}


def resolved(program, env=PATH, cwd="/"):
    command = capture([os.fsencode(program)], os.fsencode(cwd), env).command
    return {library.name: library for library in command.libraries}


def assert_agrees_with_loader(program, env=PATH, cwd="/"):
    need("ldd")
    listing = subprocess.run(["ldd", program], env=env, cwd=cwd, capture_output=True, text=True)
    theirs = {
        name: None if path == "not found" else os.path.realpath(os.path.join(cwd, path))
        for name, path in re.findall(r"\t(\S+) => (.*?)(?: \(0x\w+\))?\n", listing.stdout)
        if not name.startswith("/")
    }
    ours = resolved(program, env, cwd)
    assert theirs
    assert {name: it.path and os.path.realpath(it.path) for name, it in ours.items()} == theirs
    return ours


def executable(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return os.fsencode(path)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """libmesh needs libcell; folders `one` and `two` each hold both."""
    root = tmp_path_factory.mktemp("site")
    one = root / "one"
    one.mkdir()
    shared = ("-shared", "-fPIC")
    build(one, "libcell.so.c", "int cell(void) { return 0; }", *shared)
    mesh = "int cell(void); int mesh(void) { return cell(); }"
    build(one, "libmesh.so.c", mesh, *shared, "-L.", "-lcell")
    shutil.copytree(one, root / "two")
    link = ("-Lone", "-lmesh", "-Wl,-rpath-link,one")
    source = "int mesh(void); int main(void) { return mesh(); }"
    build(root, "plain.c", source, *link)
    build(root, "rpath.c", source, *link, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/one")
    build(root, "runpath.c", source, *link, "-Wl,--enable-new-dtags,-rpath,${ORIGIN}/one")
    return root


@pytest.mark.parametrize(
    ("program", "library_path", "mesh", "cell"),
    [
        ("plain", None, None, "absent"),
        ("plain", "{}/two", "LD_LIBRARY_PATH", "LD_LIBRARY_PATH"),
        ("plain", "/nowhere;two:one", "LD_LIBRARY_PATH", "LD_LIBRARY_PATH"),
        ("plain", "$ORIGIN/two", "LD_LIBRARY_PATH", "LD_LIBRARY_PATH"),
        ("rpath", "{}/two", "RPATH", "RPATH"),
        ("runpath", None, "RUNPATH", None),
        ("runpath", "{}/two", "LD_LIBRARY_PATH", "LD_LIBRARY_PATH"),
    ],
)
def test_libraries_are_found_where_the_loader_finds_them(site, program, library_path, mesh, cell):
    env = PATH | ({b"LD_LIBRARY_PATH": library_path.format(site).encode()} if library_path else {})
    found = assert_agrees_with_loader(site / program, env, site)
    assert found["libmesh.so"].found_by == mesh
    assert found["libc.so.6"].found_by == "system"
    if cell != "absent":
        assert (found["libcell.so"].found_by, found["libcell.so"].needed_by) == (cell, "libmesh.so")


@pytest.mark.parametrize("name", ["gdb", "make", sys.executable])
def test_real_programs_resolve_as_under_ldd(name):
    need(name)
    assert_agrees_with_loader(os.path.realpath(shutil.which(name)))


def test_an_empty_entry_is_the_current_directory(site):
    env = PATH | {b"LD_LIBRARY_PATH": b"/nowhere:"}
    assert (
        resolved(site / "plain", env, site / "two")["libmesh.so"].path == f"{site}/two/libmesh.so"
    )


def test_origin_is_that_of_a_links_target(site, tmp_path):
    (tmp_path / "link").symlink_to(site / "rpath")
    subprocess.run([tmp_path / "link"], check=True)
    assert resolved(tmp_path / "link")["libmesh.so"].path == f"{site}/one/libmesh.so"


def test_a_library_for_another_machine_is_passed_over(site, tmp_path):
    foreign = bytearray((site / "one/libmesh.so").read_bytes())
    foreign[18:20] = b"\x2b\x2b"
    (tmp_path / "libmesh.so").write_bytes(foreign)
    env = PATH | {b"LD_LIBRARY_PATH": f"{tmp_path}:{site}/two".encode()}
    assert resolved(site / "plain", env)["libmesh.so"].path == f"{site}/two/libmesh.so"


def test_the_shell_says_where_it_had_a_library_that_a_script_lacked(site, tmp_path):
    script = executable(tmp_path / "job.sh", b"#!/bin/sh\nplain\n")
    offered = shutil.copytree(site / "two", tmp_path / "lib")
    shell = capture([script], b"/", PATH | {b"LD_LIBRARY_PATH": os.fsencode(offered)})
    shutil.rmtree(offered)  # as on a node that does not mount it
    job = capture([script], b"/", shell.env, programs=[os.fsencode(site / "plain")])
    assert [difference.text for difference in differences(shell, job)] == [
        f"libmesh.so is {offered}/libmesh.so in your shell, not found in the job"
    ]


@pytest.mark.parametrize("kind", ["program", "script", "python", "inline"])
def test_the_variable_that_a_program_names_leads_the_differences(tmp_path, kind):
    if kind == "program":
        source = '#include <stdlib.h>\nint main(void) { return !getenv("MESH_DIR"); }'
        argv = [os.fsencode(build(tmp_path, "heat.c", source))]
    elif kind == "script":
        argv = [executable(tmp_path / "job.sh", b'#!/bin/sh\ncd "${MESH_DIR}"\n')]
    elif kind == "python":
        (tmp_path / "fit.py").write_text("import os\nos.environ['MESH_DIR']\n")
        argv = [b"python3", b"-u", b"fit.py"]
    else:
        argv = [b"sh", b"-c", b"cd $MESH_DIR"]
    env = dict.fromkeys([b"ALPHA", b"BASH_ENV", b"MESH_DIR", b"PYTHONPATH", b"ZETA"], b"1")
    cwd = os.fsencode(tmp_path)
    shell, job = capture(argv, cwd, PATH | env), capture(argv, cwd, PATH, programs=argv[:1])
    assert differences(shell, job)[0].name == "MESH_DIR"


def test_a_crowded_folder_leaves_room_for_the_next(tmp_path, site):
    for number in range(libraries.MAX_LISTED + 10):
        (tmp_path / f"lib{number}.so").touch()
    context = capture([], b"/", {b"LD_LIBRARY_PATH": f"{tmp_path}:{site}/two".encode()})
    assert sum(len(folder.names) for folder in context.library_folders) <= libraries.MAX_LISTED
    assert context.find_library("libcell.so").path == f"{site}/two/libcell.so"


def test_commands_are_searched_as_execvp_does(tmp_path):
    (tmp_path / "a/tool").mkdir(parents=True)
    plain = executable(tmp_path / "b/tool", b"#!/bin/sh\n")
    os.chmod(plain, 0o644)
    runnable = executable(tmp_path / "c/tool", b"#!/bin/sh\n")
    cwd = os.fsencode(tmp_path)
    assert find_command(b"tool", cwd, {b"PATH": b"a:b:c"}) == runnable
    assert find_command(b"tool", cwd, {b"PATH": b"b:/nowhere"}) == plain
    assert find_command(b"tool", cwd + b"/c", {b"PATH": b"/nowhere:"}) == runnable
    assert find_command(b"./c/tool", cwd, {}) == runnable
    assert find_command(b"tool", cwd + b"/c", PATH) is None
    assert find_command(b"sh", cwd, {}) == b"/bin/sh"
    assert find_command(b"", cwd, PATH) is None


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (b"#!/bin/sh\n", b"/bin/sh"),
        (b"#! \t/bin/sh -eu\n", b"/bin/sh"),
        (b"#!/bin/sh\r\necho\r\n", b"/bin/sh\r"),
        (b"#!/bin/sh", b"/bin/sh"),
        (b"#!/usr/bin/env python\n", b"/usr/bin/env"),
        (b"\xef\xbb\xbf#!/bin/sh\n", None),
        (b"#!\n", None),
        (b"", None),
    ],
)
def test_the_interpreter_is_read_as_the_kernel_reads_it(tmp_path, start, expected):
    assert interpreter_of(executable(tmp_path / "script", start)) == expected


def test_a_programs_interpreter_is_its_loader(site):
    loader = interpreter_of(os.fsencode(site / "rpath"))
    assert subprocess.run([loader, site / "rpath"]).returncode == 0


@pytest.mark.parametrize(
    ("line", "name", "found"),
    [
        (b"/usr/bin/env tool", "tool", True),
        (b"/usr/bin/env -S -u HOME A=1 tool -x", "tool", True),
        (b"/usr/bin/env tool -x", "tool -x", False),
        (b"/usr/bin/env tool\r", "tool\r", False),
        (b"/nowhere/env tool", "/nowhere/env", False),
    ],
)
def test_a_scripts_interpreter_is_followed_through_env(tmp_path, line, name, found):
    tool = tmp_path / "tool"
    tool.symlink_to(shutil.which("true"))
    script = executable(tmp_path / "script", b"#!" + line + b"\n")
    env = {b"PATH": os.fsencode(tmp_path)}
    command = capture([script], b"/", env).command
    assert (command.interpreter, command.interpreter_path) == (name, str(tool) if found else None)
    assert bool(command.libraries) == found
    ran = subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True)
    assert (ran.returncode == 0) == found


def test_it_describes_this_process_and_never_runs_the_command(tmp_path):
    script = executable(tmp_path / "script", b"#!/bin/sh\ntouch %b/ran\n" % os.fsencode(tmp_path))
    before = os.umask(0o027)
    try:
        context = capture([script], b"/", PATH)
    finally:
        os.umask(before)
    assert not (tmp_path / "ran").exists()
    assert context.umask == 0o027
    assert context.user == subprocess.check_output(["id", "-un"], text=True).strip()
    assert context.glibc == platform.libc_ver()[1]
    assert context.os_release == platform.freedesktop_os_release()["PRETTY_NAME"]
    assert set(context.cpus) == os.sched_getaffinity(0)
    assert {"sse2", "asimd"} & set(context.cpu_flags)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(context), type=Context) == context


def test_a_fifo_as_the_command_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "pipe", 0o755)
    assert capture([b"./pipe"], os.fsencode(tmp_path), PATH).command.libraries == ()


@given(st.binary(max_size=300), st.binary(max_size=20), st.binary(max_size=40))
def test_odd_names_are_no_error(name, cwd, path):
    env = {b"PATH": path + b":/bin", b"LD_LIBRARY_PATH": path}
    context = capture([name], cwd, env, programs=[b"/bin/sh"])
    assert msgspec.json.decode(msgspec.json.encode(context), type=Context) == context


@given(st.data())
def test_a_damaged_program_is_no_error(site, data):
    content = bytearray((site / "rpath").read_bytes())
    for at in data.draw(st.lists(st.integers(4, 1500), max_size=30)):
        content[at] = data.draw(st.sampled_from([0, 1, 2, 0x7F, 0xFF]))
    path = executable(site / "damaged", content[: data.draw(st.sampled_from([5, 70, 900, None]))])
    command = capture([path], b"/", PATH).command
    assert command.path == os.fsdecode(path)
    assert read_linking(path) or not command.libraries
