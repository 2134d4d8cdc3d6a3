/* A small heat solver with one bug, for `make demo`. */
#include <stdio.h>

#define CELLS 8

struct cell {
    double heat;
    struct cell *next;
};

static void warm(struct cell *cell, double amount)
{
    cell->heat += amount;
}

static void step(struct cell *first)
{
    for (struct cell *cell = first; cell; cell = cell->next)
        warm(cell->next, cell->heat / 4); /* the last cell has no next */
}

int main(void)
{
    struct cell rod[CELLS] = {{.heat = 100}};
    for (int i = 0; i + 1 < CELLS; i++)
        rod[i].next = &rod[i + 1];
    step(rod);
    printf("The far end is at %g degrees.\n", rod[CELLS - 1].heat);
    return 0;
}
