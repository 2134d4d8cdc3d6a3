"""Programs that hang, and programs that count, for the tests and the benchmark of running jobs."""

from support.machine import need, need_root

TORCH_PYTHON = "/opt/jobwise-pytorch/bin/python"  # see .ci/install-pytorch
LOCKS = """#include <pthread.h>
static pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
static void *other(void *unused) {
    pthread_mutex_lock(&b); pthread_barrier_wait(&both);
    pthread_mutex_lock(&a);
    return 0;
}
int main(void) {
    pthread_t thread;
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&thread, 0, other, 0);
    pthread_mutex_lock(&a); pthread_barrier_wait(&both);
    pthread_mutex_lock(&b); /* stuck */
}
"""
RANKS = """#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define IS(name) !strcmp(argv[1], name)
static int value;
static void work(double seconds) {
    double until = MPI_Wtime() + seconds;
    do for (volatile long i = 0; i < 1000000; i++); while (MPI_Wtime() < until);
}
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (nice(10) < 0) return 1;
    while (IS("trade")) {
        if (rank) MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD);
        if (!rank) MPI_Recv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    while (IS("barriers")) MPI_Barrier(MPI_COMM_WORLD);
    if (IS("deadlock"))
        MPI_Recv(&value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* stuck */
    if (IS("leaves")) MPI_Barrier(MPI_COMM_WORLD); /* or UCX may fail to connect, and not wait */
    if (IS("leaves") && !rank) _exit(0);
    if (IS("sleeps") && !rank) sleep(9999);
    if (IS("computes") && !rank) work(argc > 2 ? atof(argv[2]) : 9999);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
"""
MELT = """variable steps index 1000
units lj
lattice fcc 0.8442
region box block 0 10 0 10 0 10
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
thermo 10
run 100
run ${steps}
"""
TRAIN = """import sys, torch, tqdm
torch.set_num_threads(1)
net = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
optimiser, x = torch.optim.SGD(net.parameters(), 0.01), torch.rand(256, 256)
epochs = int(sys.argv[1])
for epoch in range(1, epochs + 1):
    for _ in tqdm.trange(500, desc=f"Epoch {epoch}/{epochs}"):
        optimiser.zero_grad()
        net(x).square().mean().backward()
        optimiser.step()
"""
BAR = """import hashlib, sys, tqdm
for _ in tqdm.trange(int(sys.argv[1]), desc="Hashing"):
    hashlib.sha256(bytes(10 << 20)).digest()
"""


def reading_from_a_silent_server(pool, wrapper=""):
    """A command that reads from a FUSE mount whose server never answers."""
    need_root()
    need("unshare")
    (pool.folder / "home").mkdir()
    mount = "mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 silent home"
    return "unshare", "-m", "sh", "-c", f"exec 9<>/dev/fuse; {mount} && {wrapper} cat home/data; :"
