"""Writes the directives that ask Grid Engine for a job."""

import math

from jobwise.dialects.sheet import Sheet, array_text, hours_minutes_seconds, mebibytes
from jobwise.dialects.values import ceiling


def write_directives(sheet: Sheet) -> None:
    spec = sheet.spec
    _size(sheet)
    _files(sheet)
    sheet.add_variables()
    for wanted in spec.after:
        job = sheet.word(wanted.name or str(wanted.job))
        if job:
            sheet.add(f"-hold_jid{'_ad' if wanted.paired else ''} {job}")
        if not job or wanted.until != "ended" or wanted.index is not None:
            sheet.lose(f"the wait until job {wanted.name or wanted.job} has {wanted.until} exactly")
    if spec.hold:
        sheet.add("-h")
    sheet.add_site("-q ", "-A ")
    sheet.add_umask()


def _size(sheet: Sheet) -> None:
    spec, resources = sheet.spec, sheet.spec.resources
    if name := sheet.name(r"[^A-Za-z0-9_.+-]|^(?=[0-9.+-]|(?i:none|all|template)$)"):
        sheet.add(f"-N {name}")
    slots = resources.total_cpus
    if slots > 1:
        environment = "smp" if resources.nodes == 1 or not resources.ranks else "mpi"
        sheet.add(f"-pe {environment} {slots}")
        sheet.remark(
            f"The site names its parallel environments: check {environment} with qconf -spl."
        )
        if environment == "mpi" and (resources.nodes or resources.cpus > 1):
            sheet.lose("the number of nodes or of CPUs for each rank")
    on_node = sheet.cpus_per_node()
    if each := resources.memory_per_cpu or ceiling(resources.memory or 0, on_node):
        sheet.add(f"-l h_vmem={mebibytes(each)}M")
        if spec.dialect not in (None, "gridengine"):
            sheet.remark("h_vmem limits address space, of which MPI, CUDA and Java need far more.")
    if gpus := math.ceil(resources.gpus) or resources.gpus_per_rank:
        sheet.add(f"-l gpu={gpus}")
        sheet.remark("The site names its GPU resource: check gpu with qconf -sc.")
    if resources.exclusive:
        sheet.add("-l exclusive=true")
        sheet.remark("The site names its resource for whole nodes: check exclusive with qconf -sc.")
    limit, warning = resources.time_limit, spec.warning
    if limit:
        sheet.add(f"-l h_rt={hours_minutes_seconds(limit)}")
    if warning and limit and warning.name == "USR1" and warning.lead < limit:
        sheet.add(f"-l s_rt={hours_minutes_seconds(limit - warning.lead)}")
    elif warning and warning.name == "USR2":
        sheet.add("-notify")
        sheet.lose("when SIGUSR2 is sent, which the queue decides")
    elif warning:
        sheet.lose(f"SIG{warning.name} before the time limit")


def _files(sheet: Sheet) -> None:
    if array := sheet.array(least=1, one_range=True):
        sheet.add(f"-t {array_text(array)}")
        if array.limit:
            sheet.add(f"-tc {array.limit}")
    directory = sheet.directory_word()
    sheet.add(f"-wd {directory}" if directory else "-cwd")
    spellings = {"j": "$JOB_ID", "a": "$TASK_ID", "x": "$JOB_NAME", "u": "$USER", "N": "$HOSTNAME"}
    special = r"[$:~\s]"
    stdout, stderr, joined = sheet.stream_words(spellings, special, appends=True)
    sheet.directives += [
        f"{flag} {word}" for flag, word in (("-o", stdout), ("-e", stderr)) if word
    ]
    if joined:
        sheet.add("-j y")
    sheet.add_stdin("-i ", spellings, special)
