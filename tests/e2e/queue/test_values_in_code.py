"""A sweep's values inside code, through the queue."""


def test_file_names_in_a_shell_command_are_not_run(pool):
    names = ["results", "results old", "it's", "a$(touch ran)", "b;touch ran"]
    for name in names:
        (pool.folder / name).write_text(name)
    lines = "\n".join(names[1:])
    command = "--", "sh", "-c", "cat {item} > out.{index} && rm {item}"
    pool("submit", "--each-line", "-", *command, input=lines, status=0)
    pool("wait", 1, status=0)
    assert [(pool.folder / f"out.{n}").read_text() for n in range(1, 5)] == names[1:]
    assert [name for name in [*names, "ran"] if (pool.folder / name).exists()] == ["results"]
