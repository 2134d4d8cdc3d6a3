"""What is known of a program from its name or its place."""

import re

# Where systems, sites and package managers install programs.
_INSTALLED = re.compile(
    r"^/(?:usr|s?bin|lib\w*|opt|apps?|sw|software|cvmfs|nix|snap)/"
    r"|/(?:apps|software|modules|spack|easybuild|envs|pkgs|(?:site|dist)-packages|\w*conda\w*"
    r"|\w*mamba\w*|miniforge\w*)/"
)
# Their status answers a question, or they tidy up and note versions. Scripts let them fail.
_MAY_FAIL = """
    [ test true false expr grep egrep fgrep zgrep rg cmp diff zdiff which whereis pgrep pidof ps
    kill pkill killall ls stat du df file ldd readlink rm rmdir mkdir ln chmod chgrp
    chown tput stty tty clear git svn hostname id getent lscpu lsb_release nvidia-smi rocm-smi
    ping squeue scontrol sacct sstat seff qstat bjobs mail module ml
"""
MAY_FAIL = frozenset(_MAY_FAIL.split())
RUNS_OTHERS = ("find", "xargs")  # and may fail, unless it is for the sake of one of those


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.search(path))
