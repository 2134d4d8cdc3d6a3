"""The `jobwise` command."""

import os
import sys

from jobwise.system.interpreter import foreign_import_paths


def main() -> None:
    # PYTHONPATH is there for the job, and may be meant for another Python altogether.
    if foreign := foreign_import_paths():
        import site

        standard = os.path.dirname(os.__file__)
        ours = {standard, f"{standard}/lib-dynload", *site.getsitepackages(), site.USER_SITE}
        sys.path[:] = [path for path in sys.path if path in ours or path not in foreign]

    from jobwise.cli.main import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
