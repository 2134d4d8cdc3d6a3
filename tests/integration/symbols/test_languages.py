"""Frames as each language's author would name them."""

import os
import subprocess

import pytest
from support.machine import build, line_of, need
from support.recording import Keeper, own_frames, values

from jobwise.symbols.names import function_name


def crash_stack(program):
    with Keeper(program.parent) as keeper:
        (crash,) = keeper.run(program)[1].snapshots
    assert crash.problem is None
    return crash.stacks[0]


def test_cpp(tmp_path):
    source = """
    #include <vector>
    namespace heat { struct Grid {
        double *cells = nullptr;
        double at(const std::vector<int> &shape, int row) const {
            return cells[row] + shape[0]; // HERE
        }
    }; }
    int main() { return heat::Grid().at({1}, 3); }
    """
    frame = crash_stack(build(tmp_path, "grid.cpp", source)).frames[0]
    assert (frame.function, frame.line) == ("heat::Grid::at", line_of(source, "HERE"))
    assert list(values(frame).items())[:2] == [("cells", "NULL"), ("row", "3")]


def test_fortran(tmp_path):
    source = """
    module heat
    contains
      subroutine step(N, dt)
        integer :: N
        real :: dt
        real, pointer :: cell => null()
        cell = N * dt ! HERE
      end subroutine
    end module
    program simulate
      use heat
      call step(12, 0.1)
    end program
    """
    inner, outer, main, *_, start, last = crash_stack(build(tmp_path, "heat.f90", source)).frames
    # gfortran's handler has by now mapped parts of the program and the libraries a second time.
    assert "libc" in start.module
    assert (inner.function, inner.line) == ("heat::step", line_of(source, "HERE"))
    assert values(inner) == {"cell": "NULL", "n": "12", "dt": "0.1"}
    assert (outer.function, outer.source) == ("simulate", "call step(12, 0.1)")
    assert (main.function, main.source, main.variables) == ("main", None, ())
    assert last.function == "_start"


INLINED = """
static inline __attribute__((always_inline)) int load(volatile int *p) {
    return *p; /* HERE */
}
int *volatile nowhere;
int main(void) {
    return load(nowhere) + 1; /* CALL */
}
"""


@pytest.mark.parametrize(
    "flags", [[], ["-no-pie"], ["-static"], ["-gdwarf-4"], ["-Wl,--build-id=none"]], ids=str
)
def test_inlined_frames(tmp_path, flags):
    frames = crash_stack(build(tmp_path, "inlined.c", INLINED, "-O2", *flags)).frames
    assert [(frame.function, frame.file, frame.line) for frame in frames[:2]] == [
        ("load", str(tmp_path / "inlined.c"), line_of(INLINED, "HERE")),
        ("main", str(tmp_path / "inlined.c"), line_of(INLINED, "CALL")),
    ]


@pytest.mark.parametrize("flags", [[], ["-no-pie"]], ids=str)
def test_a_stripped_program_has_offsets_that_addr2line_takes(tmp_path, flags):
    need("strip", "addr2line")
    program = build(tmp_path, "inlined.c", INLINED, *flags)
    subprocess.run(["strip", program, "-o", tmp_path / "bare"], check=True)
    frame = crash_stack(tmp_path / "bare").frames[0]
    assert (frame.function, frame.line, frame.module) == (None, None, str(tmp_path / "bare"))
    place = subprocess.check_output(["addr2line", "-e", program, hex(frame.offset)], text=True)
    assert f"inlined.c:{line_of(INLINED, 'HERE')}" in place


@pytest.mark.parametrize(("address", "shown"), [(0, "NULL"), (0xBAD0, "0xbad0")])
def test_a_call_through_a_bad_pointer_shows_its_caller(tmp_path, address, shown):
    source = f"int main() {{\n void (*callback)() = (void *){address};\n callback();\n return 0; }}"
    nowhere, caller = crash_stack(build(tmp_path, "call.c", source)).frames[:2]
    assert (nowhere.module, nowhere.offset) == (None, address)
    assert (caller.line, values(caller)) == (3, {"callback": shown})


def test_a_library_with_an_awkward_name_and_source(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9 (old)")
    folder.mkdir()
    source = "\ufeffint load(int *p) {\r\n\treturn *p;\r\n}\r\n"
    library = build(folder, "load.c", source, "-shared", "-fPIC")
    program = build(tmp_path, "user.c", "int load(int *); int main() { load(0); }", library)
    frame = crash_stack(program).frames[0]
    assert (frame.function, frame.source) == ("load", "return *p;")
    assert frame.module == f"{tmp_path}/caf\\xe9 (old)/load"


def test_a_source_file_edited_since_the_build_is_not_quoted(tmp_path):
    program = build(tmp_path, "inlined.c", INLINED)
    os.utime(program, (1, 1))
    frame = own_frames(crash_stack(program), program)[0]
    assert (frame.line, frame.source) == (line_of(INLINED, "HERE"), None)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__heat_MOD_step.constprop.0", "heat::step"),
        ("heat_mp_step_", "heat::step"),
        ("_ZN1AclEPFviE.cold", "A::operator()"),
        ("_Znot_mangled", "_Znot_mangled"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
    ],
)
def test_names(symbol, name):
    assert function_name(symbol) == name
