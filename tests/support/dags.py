"""DAGs whose nodes note each run in the file `ran`, with what DAGMan makes of them."""

import os

STEP = """#!/bin/sh
# step NAME STATUS [WORD...]: a status such as 3,3,0 gives one for each run.
name=$1 statuses=$2; shift 2
echo $name "$@" >> ran
count=$(grep -c "^$name\\b" ran)
exit "$(echo "$statuses" | cut -d, -f"$count")"
"""
SUBMIT_FILE = """universe = local
executable = step
arguments = $(JOB) $(status:0) $(more)
getenv = PATH
queue
"""


def _jobs(names):
    return "".join(f"JOB {name} n.sub\n" for name in names)


CHAIN = _jobs("ABC") + "PARENT A CHILD B\nPARENT B CHILD C\n"
PAIR = _jobs("AB") + "PARENT A CHILD B\n"
# By name: the DAG, its exit status, and the lines of `ran`.
BEHAVIOURS = {
    "order": (_jobs("CBA") + "PARENT A CHILD B\nPARENT B CHILD C\n", 0, ["A", "B", "C"]),
    "a failure blocks": (CHAIN + 'VARS B status="3"\n', 1, ["A", "B"]),
    "vars": (PAIR + 'VARS ALL_NODES more="x"\nVARS B more="y $(JOB)"\n', 0, ["A x", "B y B"]),
    "retry": (
        PAIR + 'VARS A status="3,3,0" more="$(RETRY)"\nRETRY A 2\n',
        0,
        ["A 0", "A 1", "A 2", "B"],
    ),
    "retries run out": (PAIR + 'VARS A status="3"\nRETRY A 1\n', 1, ["A", "A"]),
    "unless-exit": (PAIR + 'VARS A status="3,4,0"\nRETRY A 5 UNLESS-EXIT 4\n', 1, ["A", "A"]),
    "pre fails": (PAIR + "SCRIPT PRE A step pre 2\nSCRIPT POST A step post 0\n", 1, ["pre"]),
    "pre_skip": (PAIR + "SCRIPT PRE A step pre 2\nPRE_SKIP A 2\n", 0, ["pre", "B"]),
    "post decides": (
        PAIR + 'VARS A status="3"\nSCRIPT POST A step post 0 $JOB $RETURN $PRE_SCRIPT_RETURN\n',
        0,
        ["A", "post A 3 -1", "B"],
    ),
    "post fails": (PAIR + "SCRIPT POST A step post 1\n", 1, ["A", "post"]),
    "abort": (PAIR + 'VARS A status="7"\nRETRY A 3\nABORT-DAG-ON A 7 RETURN 2\n', 2, ["A"]),
    "final decides": (
        PAIR + 'VARS A status="3"\nFINAL F n.sub\nVARS F more="$(DAG_STATUS) $(FAILED_COUNT)"\n',
        0,
        ["A", "F 2 1"],
    ),
    "priority in a category": (
        _jobs("ABC") + "CATEGORY ALL_NODES c\nMAXJOBS c 1\nPRIORITY C 9\nPRIORITY B 5\n",
        0,
        ["C", "B", "A"],
    ),
    "splice": (
        _jobs("XY") + "SPLICE S pair.dag\nPARENT X CHILD S\nPARENT S CHILD Y\n",
        0,
        ["X", "S+A", "S+B", "Y"],
    ),
    "subdag": (
        _jobs("Y") + "SUBDAG EXTERNAL S pair.dag\nPARENT S CHILD Y\n",
        0,
        ["A", "B", "Y"],
    ),
    "include": ("INCLUDE pair.dag\nJOB C n.sub\nPARENT B CHILD C\n", 0, ["A", "B", "C"]),
    "noop and done": (
        "JOB A n.sub DONE\nJOB B n.sub NOOP\nJOB C n.sub\nPARENT A CHILD B\nPARENT B CHILD C\n",
        0,
        ["C"],
    ),
    "inline": (
        "JOB A {\nuniverse = local\nexecutable = step\narguments = I 0\ngetenv = PATH\n}\n",
        0,
        ["I"],
    ),
}


def write_dag(folder, text):
    """Into a folder that it makes for the owner of the one above."""
    folder.mkdir(exist_ok=True)
    owner = folder.parent.stat()
    os.chown(folder, owner.st_uid, owner.st_gid)
    for name, content in {"step": STEP, "n.sub": SUBMIT_FILE, "pair.dag": PAIR}.items():
        (folder / name).write_text(content)
    (folder / "step").chmod(0o755)
    (folder / "flow.dag").write_text(text)


def ran(folder):
    return (folder / "ran").read_text().splitlines() if (folder / "ran").exists() else []
