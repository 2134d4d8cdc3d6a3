"""A stand-in for NVIDIA's libnvidia-ml.so.1, which the real nvidia-ml-py loads.

nvml = StandIn(folder, cards=2)       # give `nvml.env` to the processes that should see it
nvml.cards[0].processes[pid] = Work(memory=GIB, use=40)
nvml.save()                           # the library reads its file again at every call
"""

import os
from dataclasses import dataclass, field

from jobwise.model.units import GIB
from support.machine import build

NOT_SUPPORTED, NO_PERMISSION, VERSION_MISMATCH = 3, 4, 18

# Ignores the failure, as many programs do.
CARELESS_CUDA = """\
#include <cuda_runtime.h>
int main(void) {
    float *host = 0;
    cudaMallocHost((void **)&host, 1024);
    host[0] = 1;  // the crash
    return 0;
}
"""

_SOURCE = r"""
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

typedef unsigned long long big;
enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, UNKNOWN = 999, MOST = 64 };
typedef struct { char uuid[96], name[96]; big memory; int error, parent, per_process; } Card;
typedef struct { unsigned pid; big memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; big time; unsigned sm, memory, encoder, decoder; } Sample;
static Card cards[MOST];
static struct { int card; unsigned pid, use; big memory; } work[MOST];
static int init_error, card_count, work_count;

static int load(void) {
    FILE *file = fopen(STATE, "re");
    char line[512];
    if (!file) return UNKNOWN;
    card_count = work_count = 0;
    while (fgets(line, sizeof line, file)) {
        Card *c = &cards[card_count];
        int w = work_count;
        sscanf(line, "init %d", &init_error);
        card_count += 6 == sscanf(line, "card %95s %llu %d %d %d %95[^\n]",
            c->uuid, &c->memory, &c->error, &c->parent, &c->per_process, c->name);
        work_count += 4 == sscanf(line, "work %d %u %llu %u",
            &work[w].card, &work[w].pid, &work[w].memory, &work[w].use);
    }
    fclose(file);
    return OK;
}
#define LOAD(card) if (load()) return UNKNOWN; if ((card)->error) return (card)->error
#define EACH_WORK(c) for (int i = 0; i < work_count; i++) if (work[i].card == (c) - cards)

static int child(int parent, unsigned index, Card **found) {
    for (int i = 0; i < card_count; i++)
        if (cards[i].parent == parent && index-- == 0) { *found = &cards[i]; return OK; }
    return NOT_FOUND;
}
static unsigned children(int parent) {
    unsigned count = 0;
    for (int i = 0; i < card_count; i++) count += cards[i].parent == parent;
    return count;
}

int nvmlInitWithFlags(unsigned flags) { return load() ? UNKNOWN : init_error; }
int nvmlDeviceGetCount_v2(unsigned *count) { load(); *count = children(-1); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    load();
    return child(-1, index, card) ? NOT_FOUND : (*card)->error;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    load();
    for (*card = cards; *card < cards + card_count; ++*card)
        if (!strcmp((*card)->uuid, uuid)) return (*card)->error;
    return NOT_FOUND;
}
int nvmlDeviceGetUUID(Card *c, char *to, unsigned size) { LOAD(c); strcpy(to, c->uuid); return OK; }
int nvmlDeviceGetName(Card *c, char *to, unsigned size) { LOAD(c); strcpy(to, c->name); return OK; }
int nvmlDeviceGetMigMode(Card *c, unsigned *now, unsigned *pending) {
    LOAD(c);
    *now = *pending = 1;
    return children(c - cards) ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Card *c, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *c, unsigned index, Card **instance) {
    return child(c - cards, index, instance);
}
int nvmlDeviceGetMemoryInfo(Card *c, big total_free_used[3]) {
    LOAD(c);
    big used = 0;
    EACH_WORK(c) used += work[i].memory;
    total_free_used[0] = c->memory, total_free_used[1] = c->memory - used;
    total_free_used[2] = used;
    return OK;
}
int nvmlDeviceGetUtilizationRates(Card *c, unsigned gpu_memory[2]) {
    LOAD(c);
    gpu_memory[0] = gpu_memory[1] = 0;
    EACH_WORK(c) gpu_memory[0] += work[i].use;
    return c->parent < 0 ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Card *c, unsigned *count, Process *to) {
    LOAD(c);
    unsigned room = *count;
    *count = 0;
    EACH_WORK(c) if (++*count <= room)
        to[*count - 1] = (Process){work[i].pid, c->per_process ? work[i].memory : -1ULL};
    return *count > room ? TOO_SMALL : OK;
}
int nvmlDeviceGetProcessUtilization(Card *c, Sample *to, unsigned *count, big since) {
    LOAD(c);
    if (!c->per_process || c->parent >= 0) return NOT_SUPPORTED;
    if (!to) { *count = MOST; return TOO_SMALL; }
    struct timeval now;
    gettimeofday(&now, NULL);
    big time = now.tv_sec * 1000000ULL + now.tv_usec;
    *count = 0;
    EACH_WORK(c) if (work[i].use && time > since)
        to[(*count)++] = (Sample){work[i].pid, time, work[i].use};
    return *count ? OK : NOT_FOUND;
}
"""


@dataclass
class Work:
    """What one compute process takes of a card."""

    memory: int = 0
    use: int = 0  # per cent


@dataclass
class Card:
    # Never the same twice, so that tests that run side by side do not claim each other's cards.
    uuid: str = field(default_factory=lambda: f"GPU-{os.urandom(4).hex()}-{os.urandom(6).hex()}")
    name: str = "Stand-in 16GB"
    memory: int = 16 * GIB
    processes: dict[int, Work] = field(default_factory=dict)
    error: int = 0  # what every call about it returns
    instance_of: int = -1  # for a MIG instance, its card's position in the list
    per_process: bool = True  # whether it tells each process's memory and use


class StandIn:
    def __init__(self, folder, cards=2):
        """`folder` is created. Other users see the cards if they can reach it."""
        folder.mkdir()
        self._state = folder / "state"
        self.cards = [Card() for _ in range(cards)]
        self.init_error = 0
        flags = ("-shared", "-fPIC", f'-DSTATE="{self._state}"')
        build(folder, "nvml.c", _SOURCE, *flags).rename(folder / "libnvidia-ml.so.1")
        self.env = {"LD_LIBRARY_PATH": str(folder)}
        self.save()

    def save(self):
        lines = [f"init {self.init_error}"]
        for position, card in enumerate(self.cards):
            facts = (card.memory, card.error, card.instance_of, int(card.per_process))
            lines.append(f"card {card.uuid} {' '.join(map(str, facts))} {card.name}")
            lines += [f"work {position} {p} {w.memory} {w.use}" for p, w in card.processes.items()]
        draft = self._state.with_suffix(".new")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._state)


def with_devices(*names):
    """A prefix that runs a command, as root, with these empty files as all of its /dev."""
    script = f'mount -t tmpfs none /dev && (cd /dev && touch null {" ".join(names)}) && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh"]
