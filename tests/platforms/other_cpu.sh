# Runs in a virtual machine of another CPU, with jobwise in /opt/jobwise and examples/ in /mnt.
set -eux
export PYTHONPATH=/opt/jobwise
jobwise() { python3 -m jobwise "$@"; }
cp /mnt/{heat.c,slurm-123.out} /tmp; cd /tmp
gcc -g heat.c -o heat

jobwise why slurm-123.out | grep 'numerically unstable'
jobwise doctor
jobwise submit --array 1-3 --memory 100M -- echo 'task {index}'
jobwise submit -- ./heat
jobwise submit --time 2s -- sleep 600
jobwise wait 1
jobwise logs 1.2 | grep 'task 2'
if jobwise wait 2 3; then exit 1; fi
jobwise why 2 | tee crash.txt
case $(uname -m) in
    aarch64) grep 'dereferenced a null pointer' crash.txt; grep 'heat.c:13' crash.txt ;;
    *) grep 'segmentation fault' crash.txt; grep 'untraced' crash.txt ;;
esac
jobwise why 3 | grep 'time limit'
jobwise server stop
