# Runs in an AArch64 virtual machine, with jobwise's wheels in /opt/jobwise and examples/ in /mnt.
set -eu
export PYTHONPATH=/opt/jobwise
jobwise() { python3 -m jobwise "$@"; }
cp /mnt/{heat.c,slurm-123.out} /tmp; cd /tmp
gcc -g heat.c -o heat

jobwise why slurm-123.out | grep 'numerically unstable'
jobwise submit --array 1-3 --memory 100M -- echo 'task {index}'
jobwise submit -- ./heat
export JOBWISE_TRACE=1
jobwise submit -- sh -c './heat; exit 0'
jobwise submit --time 20s -- python3 -c 'import threading; threading.Event().wait()'
jobwise submit -- python3 -c 'import os, time; os.system("true"); time.sleep(1); print("done")'
jobwise wait 1 3 5
if jobwise wait 2 4; then exit 1; fi
jobwise logs 1.2 | grep 'task 2'
jobwise why 2 | grep 'JOBWISE_TRACE=1'
jobwise why 3 | tee crash.txt
grep -q 'dereferenced a null pointer' crash.txt; grep -q 'heat.c:13  *cell->heat += amount' crash.txt
jobwise why 4 | tee hang.txt
grep -q '<module> at <string>:1' hang.txt; grep -q 'used no CPU' hang.txt
jobwise logs 5 | grep done
jobwise doctor | grep 'gdb reads stacks'
jobwise server stop
