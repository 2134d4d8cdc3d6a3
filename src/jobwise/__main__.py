"""The `jobwise` command."""

import gc
import os
import sys

from jobwise.system.interpreter import foreign_import_paths, is_another_pythons_copy


def main() -> None:
    # PYTHONPATH is there for the job, and may be meant for another Python altogether.
    if foreign := foreign_import_paths():
        import site

        standard = os.path.dirname(os.__file__)
        ours = {standard, f"{standard}/lib-dynload", *site.getsitepackages(), site.USER_SITE}
        sys.path[:] = [path for path in sys.path if path in ours or path not in foreign]
        if is_another_pythons_copy():
            for name in [name for name in sys.modules if name.partition(".")[0] == "jobwise"]:
                del sys.modules[name]

    # A short command would spend a tenth of its time collecting what loading modules has made.
    gc.set_threshold(100_000)
    from jobwise.cli.main import run

    status = run(sys.argv[1:])
    gc.freeze()  # and as much again on its way out
    sys.exit(status)


if __name__ == "__main__":
    main()
