/* Puts RC, UC and UD through every operation in both directions, and compares the data.
 * usage: exercise GID-INDEX PORT [SERVER]. linux.rs plays the same part with rdmalab::verbs. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(x) ((x) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #x), exit(1)))
enum { OUT = 0, IN = 16384, TARGET = 32768, WORD = 49152, RESULT = 49160, SIZE = 65536, QKEY = 7 };

static struct { uint64_t address; uint32_t key, qpn, psn, unused; union ibv_gid gid; } ours, theirs;
static _Alignas(8) uint8_t memory[SIZE];
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_ah *ah;
static int peer;

static void swap(const void *out, void *in, int size) {
    CHECK(write(peer, out, size) == size && recv(peer, in, size, MSG_WAITALL) == size);
}

static void meet(void) { swap("", &(char){0}, 1); }
static uint8_t pattern(int seed, int i) { return i * 7 + i / 251 + seed; }
static void compare(int at, int seed, int size) { for (int i = 0; i < size; i++) CHECK(memory[at + i] == pattern(seed, i)); }

static struct ibv_wc finish(enum ibv_wc_opcode opcode) {
    struct ibv_wc wc;
    while (ibv_poll_cq(cq, 1, &wc) == 0) usleep(100);
    CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == opcode && wc.qp_num == qp->qp_num);
    return wc;
}

static void run(struct ibv_send_wr wr, int at, int size, enum ibv_wc_opcode opcode) {
    int half = size > 8 ? size / 2 : size;
    struct ibv_sge sge[] = {{(uintptr_t)memory + at, half, mr->lkey}, {(uintptr_t)memory + at + half, size - half, mr->lkey}};
    struct ibv_send_wr *bad;
    wr.sg_list = sge, wr.num_sge = half < size ? 2 : 1, wr.send_flags = IBV_SEND_SIGNALED;
    CHECK(!ibv_post_send(qp, &wr, &bad));
    finish(opcode);
}

static void transfer(int is_active, int is_write, int seed) {
    int is_ud = qp->qp_type == IBV_QPT_UD, size = is_ud ? 1000 : 10001, skip = is_ud ? 40 : 0;
    struct ibv_sge sge = {(uintptr_t)memory + IN, 16384, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad;
    CHECK(is_active || !ibv_post_recv(qp, &receive, &bad));
    meet();
    if (is_active) {
        struct ibv_send_wr wr = {.opcode = is_write ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM, .imm_data = htonl(seed)};
        if (is_ud) wr.wr.ud.ah = ah, wr.wr.ud.remote_qpn = theirs.qpn, wr.wr.ud.remote_qkey = QKEY;
        else wr.wr.rdma.remote_addr = theirs.address + TARGET, wr.wr.rdma.rkey = theirs.key;
        for (int i = 0; i < size; i++) memory[OUT + i] = pattern(seed, i);
        run(wr, OUT, size, is_write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND);
    } else {
        struct ibv_wc wc = finish(is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
        CHECK(wc.wc_flags & IBV_WC_WITH_IMM && ntohl(wc.imm_data) == seed && wc.byte_len == size + skip);
        CHECK(!is_ud || (wc.src_qp == theirs.qpn && wc.wc_flags & IBV_WC_GRH));
        compare(is_write ? TARGET : IN + skip, seed, size);
    }
}

static void fetch(int is_active, int seed) {
    if (is_active) {
        run((struct ibv_send_wr){.opcode = IBV_WR_RDMA_READ, .wr.rdma = {theirs.address + TARGET, theirs.key}}, IN, 10001, IBV_WC_RDMA_READ);
        compare(IN, seed, 10001);
        run((struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = {theirs.address + WORD, 5, 0, theirs.key}}, RESULT, 8, IBV_WC_FETCH_ADD);
        CHECK(*(uint64_t *)(memory + RESULT) == 0);
        run((struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .wr.atomic = {theirs.address + WORD, 5, 77, theirs.key}}, RESULT, 8, IBV_WC_COMP_SWAP);
        CHECK(*(uint64_t *)(memory + RESULT) == 5);
    }
    meet();
    CHECK(is_active || *(uint64_t *)(memory + WORD) == 77);
}

static void join(struct ibv_pd *pd, enum ibv_qp_type type, int gid) {
    int is_ud = type == IBV_QPT_UD, is_rc = type == IBV_QPT_RC;
    CHECK(qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 2, 1}, .qp_type = type}));
    /* The sequence numbers wrap within the first message. */
    ours.address = (uintptr_t)memory, ours.key = mr->rkey, ours.qpn = qp->qp_num, ours.psn = 0xfffffe;
    swap(&ours, &theirs, sizeof ours);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = 14, .path_mtu = IBV_MTU_4096,
        .dest_qp_num = theirs.qpn, .rq_psn = theirs.psn, .sq_psn = ours.psn, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = theirs.gid, .sgid_index = gid, .hop_limit = 1}},
    };
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | (is_ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
                                        | (is_rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN
                                        | (is_rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0)));
    CHECK(!is_ud || (ah = ibv_create_ah(pd, &attr.ah_attr)));
}

int main(int argc, char **argv) {
    int is_client = argc > 3, gid = atoi(argv[1]), seed = 0;
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[2])), {inet_addr(is_client ? argv[3] : "127.0.0.1")}};
    peer = socket(AF_INET, SOCK_STREAM, 0);
    if (is_client) CHECK(!connect(peer, (void *)&address, sizeof address));
    else CHECK(!bind(peer, (void *)&address, sizeof address) && !listen(peer, 1) && (peer = accept(peer, 0, 0)) >= 0);
    struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
    struct ibv_pd *pd = ibv_alloc_pd(context);
    CHECK((mr = ibv_reg_mr(pd, memory, SIZE, 15)) && (cq = ibv_create_cq(context, 16, NULL, NULL, 0)));
    CHECK(!ibv_query_gid(context, 1, gid, &ours.gid));
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
        join(pd, type, gid);
        for (int turn = 0; turn < 2; turn++) {
            transfer(turn == is_client, 0, ++seed);
            if (type != IBV_QPT_UD) transfer(turn == is_client, 1, ++seed);
            if (type == IBV_QPT_RC) fetch(turn == is_client, seed);
        }
        meet();
        CHECK(!ibv_destroy_qp(qp));
    }
    return 0;
}
