"""One session, typed at a real scheduler and at its stand-ins, prints the same."""

import difflib
import getpass
import os
import re
import shlex

# `x` shows a command's streams and status. `new` submits, and keeps the job's id as $A, $B, ...
PRELUDE = r"""
x() { echo "$ $1"; "$@" 2> err; echo "status $?"; sed 's/^/stderr: /' err; }
new() { name=$1; shift; x "$@" > said; cat said
        id=$(sed 's/.*cluster//' said | tail -n +2 | grep -o '[0-9]*' | head -1)
        eval "$name=$id"; echo "$name $id" >> ids; }
await() { until "${@:2}" 2>&1 | grep -q "$1" || ((SECONDS > 100)); do sleep 0.1; done; }
"""
SLURM = r"""
new A sbatch -J same-long-name -t 10 --comment 'a b' --mem 10 --wrap 'sleep 600'
new B sbatch -J same -H -a 1-9:2%2 --mem 1G --wrap true
new C sbatch -J same -d afterok:$A -n2 -t 1-2 --mem 10 --wrap true
new D sbatch -J same --parsable -H -a 1,3,4,5 --mem 10 --wrap true
new E sbatch -J same --mem 10 --wrap 'exit 3'
echo 'echo $SLURM_PROCID $SLURM_NTASKS; exit 3' > task
x salloc -Q -n2 sh -c 'srun -l sh task | sort; srun -n3 true'
await RUNNING squeue -j $A -o %T; await FAILED squeue -t all -j $E -o %T
all=$A,$B,$C,$D,$E
x squeue -j $all
x squeue -l -t all -j $all
x squeue -r -t all --me -j $all -O JobArrayID,StateCompact,Reason
x squeue -t all -j $all -o '%i|%F|%K|%j|%T|%r|%C|%D|%m|%k|%E|%a|%u|%20l|%.4Z'
x squeue --noheader --format='%i %t' --job $A
x squeue -j 99999
x squeue -j foo
x sinfo -o '%P|%a|%l|%p|%I|%B|%M|%S|%U'
x sinfo -R
x eval "scontrol show job $A | grep -E 'JobId|JobState|Requeue|RunTime|NumNodes|Comment|StdIn'"
x scontrol show job 99999
x scontrol show hostnames 'n[01-03,07],a'
x scontrol show hostlist n1,n2,n3,a,n08,n09,n10
x scontrol uhold $C; x squeue -h -j $C -o %r
x scontrol release $C
x scontrol hold $E; x scontrol hold 99999; x scontrol requeue $C
x scontrol update JobId=$C TimeLimit=90; x scontrol update job $A timelimit=+5
x scontrol update JobId=$B ArrayTaskThrottle=3; x squeue -h -j $A,$B,$C -o '%i %l'
x scontrol update JobId=$E TimeLimit=5; x scontrol update JobId=99999 TimeLimit=5
x scancel ${D}_3; x squeue -h -t PD -j $D -o %K
x scancel -v 99999; x scancel $E; x scancel -s USR1 99999; x scancel; x scancel foo
x scancel $B $C $D $A
x sbatch /nonexistent; x sbatch < /dev/null; echo true | x sbatch
"""
GRIDENGINE = r"""
echo 'sleep 600' > long.sh; echo 'exit 3' > bad.sh
new A qsub -cwd -N same-long-name long.sh
new B qsub -cwd -N same -h -t 1-9:2 long.sh
new C qsub -cwd -N same -terse -h -t 1-4 long.sh
new D qsub -cwd -N same -hold_jid $A < long.sh
new E qsub -cwd -sync y bad.sh
new F qsub -cwd -sync y -b y kill -SEGV '$$'
await 'same-long-.* r ' qstat
x qdel $C.2
x eval "qstat | grep -E '^job|^-|same'"
x eval "qstat -g d -s p | grep same"
x eval "qstat -xml | grep -A7 '>$B<'"
for flags in -ext -urg '-pri -ext'; do x eval "qstat $flags -s h | grep -E '^job|$B .*same'"; done
x eval "qstat -ext -urg -pri -r -xml | sed -n '/>$B</,/job_list/p'"
x eval "qstat -j $A | grep -E '^(job_number|owner|job_name|script_file|submission_time)'"
await jobnumber qacct -j $E
x eval "qacct -j $E | grep -E '^(=|jobname|jobnumber|owner|slots|failed|exit_status|taskid)'"
x qstat -j 99999; x qacct -j 99999; x qhold $D; x qrls $D
x qsub -w v long.sh; x qdel all
x qdel 99999; x qdel nameless; x qsub nonesuch
x qdel $D $C $B $A
"""
HTCONDOR = r"""
printf 'executable = /bin/sleep\narguments = 600\nlog = long.log\nqueue\n' > long.sub
printf 'executable = /bin/sleep\narguments = 5\nhold = true\nqueue 3\n' > held.sub
printf 'executable = /bin/false\nlog = bad.log\nqueue\n' > bad.sub
new A condor_submit long.sub
new B condor_submit -terse -batch-name sweep held.sub
new C condor_submit bad.sub
x condor_wait bad.log; x condor_wait -wait 1 long.log; x condor_wait no.log
await 2 condor_q $A -af JobStatus; await 4 condor_history $C -af JobStatus
for job in $A $B; do x eval "condor_q $job | grep -v 'Schedd\|Total for [^q]'"; done
x eval "condor_q -nobatch $A $B | grep -v 'Schedd\|Total for [^q]'"
x condor_q $A $B -af:jr JobStatus Cmd
x condor_q $B -af:h ProcId JobStatus Cmd Nothing
x condor_q $B -constraint 'ProcId > 0' -af:l, Cmd 'ProcId * 2'
x condor_q $B -format '%d ' ProcId -format '%s\n' Cmd
x condor_q $B.1 -json -attributes ProcId,Cmd
x condor_history $C
x condor_history $C -af ExitCode ExitBySignal JobStatus
x eval "condor_status | head -1 | tr -s ' '"
x condor_hold $A; x condor_q $A -af JobStatus; x condor_hold $A; x condor_hold $A.0
x condor_release $A.0; x condor_release $A.0; x condor_hold 99999.0
x condor_rm $B.1; x condor_rm $B; x condor_rm 99999; x condor_rm 99999.0
x condor_rm $A; x condor_submit nonesuch
"""
SKIP_IDS = """
import jobwise, sys
with jobwise.Client() as pool:
    for _ in range(int(sys.argv[1])):
        pool.submit(["true"], hold=True).cancel()
"""
TIMES = (
    r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}|\d{4}-\d\d-\d\dT[\d:]{8}|\d\d/\d\d/\d{4} [\d:]{8}"
    r"| *\d+/\d+ +\d\d:\d\d|\d\+[\d:]{8}|(?<=RunTime=)[\d:]{8}|(?<= )0:\d\d(?= )"
)


def assert_same(real, real_folder, shell, session, names):
    """Times and `names` are replaced. Ids are made the same, since their widths shape tables."""

    def transcript(folder, run):
        (folder / "session").write_text(PRELUDE + session)
        text = re.sub(TIMES, "<time>", run())
        for pattern, name in names.items():
            text = re.sub(pattern, name, text)
        return text.splitlines()

    theirs = transcript(
        real_folder, lambda: real.run("bash", "session", cwd=real_folder, check=False).stdout
    )
    first = int((real_folder / "ids").read_text().split()[1])
    if first > 1:
        shell(f"python -c {shlex.quote(SKIP_IDS)} {first - 1}")
    ours = transcript(shell.folder, lambda: shell("bash session", status=None))
    assert len(theirs) > 60
    assert ours == theirs, "\n".join(difflib.unified_diff(theirs, ours, "real", "ours", n=1))


def test_slurm(slurm, site_folder, shell):
    names = {
        r" *\b(?:main|jobwise)\b": " <partition>",
        rf"\b(?:n[12]|{re.escape(os.uname().nodename)})(?=: |\n)": "<node>",
    }
    assert_same(slurm, site_folder, shell("slurm"), SLURM, names)


def test_gridengine(gridengine, site_folder, shell):
    names = {r"(?:all.q|jobwise)@\S+ *": "<queue> "}
    assert_same(gridengine, site_folder, shell("gridengine"), GRIDENGINE, names)


def test_htcondor(htcondor, site_folder, shell):
    names = {rf"(?:OWNER|{htcondor.user}|{getpass.getuser()}) *": "<owner> "}
    names[r" +(?:<time> )?C<time>"] = " C"  # a run of under a second has no time
    assert_same(htcondor, site_folder, shell("htcondor"), HTCONDOR, names)
