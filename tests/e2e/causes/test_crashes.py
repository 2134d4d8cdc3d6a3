"""Real programs that crash, each explained with its root cause and its own line."""

import os
import platform
import sys

import pytest
from support.machine import build, line_of

HEADERS = "".join(
    f"#include <{name}.h>\n"
    for name in ("assert", "fcntl", "pthread", "stdio", "stdlib", "string", "sys/mman", "unistd")
)
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")

NULL = """
struct cell { int edge[4]; };
void update(struct cell *cell, int side) {
    cell->edge[side] = 1; // here
}
int main(void) { update(NULL, 2); }
"""
RECURSION = """
int depth(int n) { return depth(n + 1) + 1; } // here
"""
IN_THREAD = """
void *work(void *unused) { return (void *)(long)%s; }
int main(void) { pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
"""
HUGE_FRAME = """
int fill(void) { volatile char grid[100 << 20]; grid[0] = 1; return grid[9]; } // here
"""
AUTOMATIC_ARRAY = """
subroutine fill(n)
real :: grid(n)
grid = 1; print *, sum(grid) ! here
end
"""


def case(name, cause, words, source, *flags, marks=(), suffix="c", before=""):
    return pytest.param(cause, words, source, flags, suffix, before, id=name, marks=marks)


CRASHES = [
    case("null", "null-dereference", "cell = NULL", NULL),
    case(
        "null-call",
        "null-dereference",
        "called a function through a null pointer",
        "void (*hook)(void);\nint main(void) { hook(); return 1; } // here",
    ),
    case(
        "null-in-libc",
        "null-dereference",
        "No such file",
        'int main(void) { FILE *f = fopen("absent", "r"); return fgetc(f) + 1; } // here',
    ),
    case(
        "wild",
        "invalid-memory-access",
        "0x123456789000",
        "int main(void) { return *(int *)0x123456789000; } // here",
    ),
    # The kernel reports address 0 for this, though nothing is null.
    case(
        "non-canonical",
        "invalid-memory-access",
        "garbage",
        "int main(void) { return *(int *)0xdeadbeefdeadbeef; } // here",
        marks=x86_only,
    ),
    case(
        "read-only",
        "invalid-memory-access",
        "read-only",
        'int main(void) { char *s = "text"; s[0] = 0; } // here',
    ),
    case(
        "off-the-top-of-the-stack",
        "invalid-memory-access",
        "not its own",
        "int main(void) { volatile char a[8]; for (long i = 0;; i++) *a = a[i]; } // here",
    ),
    case(
        "smashing",
        "invalid-memory-access",
        "past the end of a buffer",
        "int main(int n, char **v) { char b[8]; memset(b, 1, 40 * n); } // here",
        "-fstack-protector-all",
    ),
    case(
        "recursion",
        "stack-overflow",
        "recursion of depth",
        RECURSION + "int main(void) { return depth(0); }",
        before="ulimit -s 2048",
    ),
    case("thread-recursion", "stack-overflow", "a thread of", RECURSION + IN_THREAD % "depth(0)"),
    case(
        "huge-frame",
        "stack-overflow",
        "2 MiB stack",
        HUGE_FRAME + "int main(void) { return fill(); }",
        before="ulimit -s 2048",
    ),
    # This frame would fit in the recorder's own stack limit, so its reading could grow the stack.
    case(
        "inside-a-frame-just-too-large",
        "stack-overflow",
        "1 MiB stack",
        "int main(void) { volatile char grid[3 << 20]; return grid[100000] = 0; } // here",
        before="ulimit -s 1024",
    ),
    case(
        "thread-huge-frame",
        "stack-overflow",
        "a thread of",
        HUGE_FRAME.replace("100 << 20", "100L << 24") + IN_THREAD % "fill()",
    ),
    case(
        "double-free",
        "heap-corruption",
        "twice",
        "int main(void) { void *p = malloc(9); free(p);\nfree(p); } // here",
    ),
    case(
        "heap-overrun",
        "heap-corruption",
        "corrupted top size",
        "int main(void) { char *p = malloc(24); memset(p, 255, 64);\np = malloc(9999); } // here",
        "-w",
    ),
    case(
        "assert",
        "assertion-failed",
        "n > 5",
        "int main(int n, char **v) { assert(n > 5); } // here",
    ),
    case(
        "abort",
        "aborted",
        "mesh is tangled",
        'int main(void) { fputs("mesh is tangled\\n", stderr); abort(); } // here',
    ),
    case(
        "divide",
        "arithmetic-error",
        "by zero",
        "int main(int n, char **v) { return 7 / (n - 1); } // here",
        marks=x86_only,
    ),
    case(
        "trap",
        "illegal-instruction",
        "CPU is not at fault",
        "int main(void) { __builtin_trap(); } // here",
        marks=x86_only,
    ),
    # Only AMD's Bulldozer family ever had XOP.
    case(
        "feature",
        "illegal-instruction",
        "needs xop",
        'int main(void) { __asm__("vprotd $1, %xmm0, %xmm0"); } // here',
        marks=x86_only,
    ),
    case(
        "short-map",
        "bus-error",
        "empty.dat",
        'int main(void) { int fd = open("empty.dat", O_RDWR | O_CREAT, 0600);\n'
        "return *(char *)mmap(0, 4096, PROT_READ, MAP_SHARED, fd, 0); } // here",
    ),
    case(
        "unchecked-malloc",
        "out-of-memory",
        "200 MiB limit on address space (ulimit -v)",
        "int main(void) { char *p = malloc(1 << 30);\np[0] = 1; } // here",
        before="ulimit -v 204800",
    ),
    case(
        "cpu-limit",
        "resource-limit",
        "CPU time, 1 s (ulimit -t)",
        "int main(void) { for (;;); } // here",
        before="ulimit -S -t 1",
    ),
    case(
        "file-limit",
        "resource-limit",
        "file size, 4 KiB (ulimit -f)",
        'int main(void) { int fd = creat("big", 0600); while (write(fd, "x", 1)); } // here',
        before="ulimit -f 4",
    ),
    case(
        "asan",
        "invalid-memory-access",
        "heap-buffer-overflow",
        "int main(int n, char **v) { char *p = malloc(8);\nreturn p[7 + n]; } // here",
        "-fsanitize=address",
    ),
    case("asan-null", "null-dereference", "AddressSanitizer", NULL, "-fsanitize=address"),
    case(
        "exception",
        "uncaught-exception",
        "no such mesh",
        '#include <stdexcept>\nint main() { throw std::runtime_error("no such mesh"); } // here',
        suffix="cpp",
    ),
    case(
        "bad-alloc",
        "out-of-memory",
        "ulimit -v",
        "#include <vector>\nint main() { std::vector<char> v(1L << 31); } // here",
        suffix="cpp",
        before="ulimit -v 204800",
    ),
    case(
        "fortran-bounds",
        "invalid-memory-access",
        "above upper bound of 3",
        "integer :: a(3), i\ni = 4\na(i) = 1 ! here\nend",
        "-fcheck=all",
        suffix="f90",
    ),
    case(
        "fortran-null",
        "null-dereference",
        "null pointer",
        "integer, pointer :: p => null()\np = 1 ! here\nend",
        suffix="f90",
    ),
    case(
        "fortran-trap",
        "arithmetic-error",
        "floating-point number by zero",
        "real :: x = 0\nprint *, 1 / x ! here\nend",
        "-ffpe-trap=zero",
        suffix="f90",
        marks=x86_only,
    ),
    # gfortran's own handler then has no stack to run on, so the kernel reports no address.
    case(
        "fortran-automatic-array",
        "stack-overflow",
        "ulimit -s unlimited",
        AUTOMATIC_ARRAY + "call fill(3000000)\nend",
        "-fstack-arrays",
        suffix="f90",
        before="ulimit -s 2048",
    ),
    case(
        "fortran-openmp",
        "stack-overflow",
        "OMP_STACKSIZE",
        AUTOMATIC_ARRAY + "use omp_lib\n!$omp parallel num_threads(2)\n"
        "if (omp_get_thread_num() == 1) call fill(300000000)\n!$omp end parallel\nend",
        "-fstack-arrays",
        "-fopenmp",
        suffix="f90",
    ),
    case(
        "fortran-file",
        "missing-file",
        "mesh.dat",
        "open(9, file='mesh.dat', status='old') ! here\nend",
        suffix="f90",
    ),
    case(
        "fortran-allocate",
        "out-of-memory",
        "could not allocate",
        "real, allocatable :: a(:)\nallocate(a(2_8**50)) ! here\nend",
        suffix="f90",
    ),
]


@pytest.mark.parametrize(("cause", "words", "source", "flags", "suffix", "before"), CRASHES)
def test_a_crash_gets_its_root_cause_and_line(
    why, tmp_path, cause, words, source, flags, suffix, before
):
    source = (HEADERS if suffix == "c" else "") + source + "\n"
    program = build(tmp_path, f"model.{suffix}", source, *flags)
    told = why("bash", "-c", f"{before}\nexec {program}")
    assert told["cause"] == cause
    assert told["place"] == f"model.{suffix}:{line_of(source, ' here')}"
    assert words in told.text


def test_a_crash_that_a_script_hides_is_still_the_cause(why, tmp_path):
    told = why("sh", "-c", f"{build(tmp_path, 'model.c', HEADERS + NULL)}; echo done")
    assert (told["cause"], told["signal"]) == ("null-dereference", 11)
    assert "completed" in told["summary"]
    assert "jobwise debug" in told.text


def test_a_sanitizer_report_that_a_script_hides_is_still_the_cause(why, tmp_path):
    program = build(tmp_path, "model.c", HEADERS + NULL, "-fsanitize=address")
    told = why("sh", "-c", f"{program}; echo done")
    assert told["cause"] == "null-dereference"
    assert "jobwise debug" not in told.text


def test_a_crash_comes_before_the_time_limit_that_followed(why, tmp_path):
    told = why("sh", "-c", f"{build(tmp_path, 'model.c', HEADERS + NULL)}; sleep 100", time="2s")
    assert told["cause"] == "null-dereference"
    assert [other["cause"] for other in told["also"]] == ["time-limit"]


def test_a_stripped_program_gets_module_offset_and_the_flag_for_more(why, tmp_path):
    told = why(build(tmp_path, "model.c", HEADERS + NULL, "-s"))
    assert told["cause"] == "null-dereference"
    assert told["place"].startswith("model+0x")
    assert "`-g`" in told.text


def test_a_crash_under_python_leads_with_the_python_line(why, tmp_path):
    (tmp_path / "fit.py").write_text(
        "import ctypes\ndef peek():\n    ctypes.string_at(0)\npeek()\n"
    )
    told = why(sys.executable, "fit.py")
    assert (told["cause"], told["place"]) == ("null-dereference", "fit.py:3")
    assert "PyEval" not in told.text


@pytest.mark.parametrize(
    ("statement", "cause", "words"),
    [
        ("{}['mesh']", "uncaught-exception", "KeyError: 'mesh'"),
        ("raise ValueError('Permission denied')", "uncaught-exception", "ValueError"),
        ("assert 1 > 2, 'energy drifted'", "assertion-failed", "energy drifted"),
        ("import no_such_package", "missing-module", "no_such_package"),
        ("open('mesh.h5')", "missing-file", "mesh.h5"),
        ("bytearray(1 << 50)", "out-of-memory", "MemoryError"),
        ("work()", "stack-overflow", "recursion"),
        pytest.param(
            "open('/dev/full', 'wb', 0).write(b'x')",
            "disk-full",
            "No space left",
            marks=pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full"),
        ),
    ],
)
def test_a_python_exception_gets_its_line(why, tmp_path, statement, cause, words):
    (tmp_path / "fit.py").write_text(f"def work():\n    {statement}\nprint('start')\nwork()\n")
    told = why(sys.executable, "fit.py")
    assert (told["cause"], told["place"]) == (cause, "fit.py:2")
    assert told["frames"][0]["function"] == "work"
    assert words in told.text


SORT_INTO_CONSTANTS = """
#include <algorithm>
#include <sys/mman.h>
int main() {
    double *page = (double *)mmap(0, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::fill(page, page + 512, 1.0);
    page[512] = 2.0; /* where the search that runs past the end comes to rest */
    mprotect(page + 512, 4096, PROT_READ);
    std::sort(page, page + 512, [](double a, double b) { return a <= b; });
}
"""


def test_a_sort_that_overruns_into_read_only_memory_is_not_blamed_on_a_constant(why, tmp_path):
    told = why(build(tmp_path, "sort.cpp", SORT_INTO_CONSTANTS))
    assert told["cause"] == "invalid-memory-access"
    assert "never `<=`" in told.text
    assert "string literal" not in told.text
