/* Passes a count round all ranks.
 *
 *   mpicc -g ring.c -o ring && jobwise run --ranks 2 --mpi -- ./ring
 */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, count = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < size; step++) {
        count++;
        MPI_Sendrecv_replace(&count, 1, MPI_INT, (rank + 1) % size, 0, (rank + size - 1) % size, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0) printf("The count went through %d ranks.\n", count);
    MPI_Finalize();
}
