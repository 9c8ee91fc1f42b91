/* Checks MPI's collectives, probes, cancellation and one-sided operations, with the data compared. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(x) ((x) ? 0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #x), MPI_Abort(WORLD, 1)))
#define WORLD MPI_COMM_WORLD
enum { MOST = 50000, MOST_RANKS = 8 };

/* The counts give an inline message, one of several packets, and one that waits for its receive. */
static const int counts[] = {1, 3000, MOST};
static int rank, ranks, next, previous, out[MOST * MOST_RANKS], in[MOST * MOST_RANKS];

static int value(int from, int index) { return from * 1000003 + index; }

static void fill(int count) {
    for (int i = 0; i < count; i++) out[i] = value(rank, i), in[i] = -1;
}

static int holds(const int *data, int count, int from, int first) {
    for (int i = 0; i < count; i++)
        if (data[i] != value(from, first + i)) return 0;
    return 1;
}

static void collectives(int count) {
    fill(count * ranks);
    MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < count; i++) CHECK(in[i] == value(ranks * (ranks - 1) / 2, i * ranks));
    MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD);
    for (int from = 0; from < ranks; from++) CHECK(holds(in + from * count, count, from, rank * count));
    MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, WORLD);
    for (int from = 0; from < ranks; from++) CHECK(holds(in + from * count, count, from, 0));
    MPI_Bcast(out, count, MPI_INT, ranks - 1, WORLD);
    CHECK(holds(out, count, ranks - 1, 0));
}

static void probes(int count) {
    MPI_Request sends[2];
    MPI_Message message;
    MPI_Status status;
    int found;
    fill(count + 1);
    MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, &status);
    CHECK(!found);
    MPI_Isend(out, count, MPI_INT, next, 1, WORLD, &sends[0]);
    MPI_Isend(out + 1, count, MPI_INT, next, 1, WORLD, &sends[1]);
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &found);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 1 && found == count);
    /* The first message is claimed, so a plain receive must get the second. */
    MPI_Mprobe(previous, 1, WORLD, &message, &status);
    MPI_Recv(in, count, MPI_INT, previous, 1, WORLD, &status);
    CHECK(holds(in, count, previous, 1));
    MPI_Mrecv(in, count, MPI_INT, &message, &status);
    CHECK(holds(in, count, previous, 0));
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    MPI_Barrier(WORLD);
}

static void cancellation(void) {
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    fill(2);
    MPI_Irecv(in, 1, MPI_INT, previous, 2, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(out, 1, MPI_INT, next, 2, in + 1, 1, MPI_INT, previous, 2, WORLD, &status);
    CHECK(in[0] == -1 && in[1] == value(previous, 0));
}

static void one_sided(int count) {
    static struct { long sum, owner; int data[MOST]; } exposed;
    MPI_Win window;
    long one = 1, nobody = 0, own = rank + 1, before;
    int winners;
    fill(count);
    memset(&exposed, 0, sizeof exposed);
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, next, 2 * sizeof(long), count, MPI_INT, window);
    MPI_Accumulate(&own, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK(holds(exposed.data, count, previous, 0) && exposed.sum == (rank ? 0 : ranks * (ranks + 1) / 2));
    MPI_Win_fence(0, window);
    MPI_Get(in, count, MPI_INT, next, 2 * sizeof(long), count, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(holds(in, count, rank, 0));

    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    MPI_Fetch_and_op(&one, &before, MPI_LONG, 1, 0, MPI_SUM, window);
    MPI_Win_flush(1, window);
    CHECK(before >= 0 && before < ranks);
    MPI_Compare_and_swap(&own, &nobody, &before, MPI_LONG, 1, sizeof(long), window);
    MPI_Win_unlock(1, window);
    MPI_Allreduce(&(int){before == nobody}, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Win_free(&window);
    CHECK(winners == 1 && (rank != 1 || exposed.sum == ranks));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks > 1 && ranks <= MOST_RANKS);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < 3; i++) collectives(counts[i]);
    for (int i = 0; i < 3; i++) probes(counts[i]);
    /* libfabric's ofi_rxm would cut a message of this size into segments. */
    probes(30000);
    cancellation();
    for (int i = 0; i < 3; i++) one_sided(counts[i]);
    printf("rank %d passed\n", rank);
    return MPI_Finalize();
}
