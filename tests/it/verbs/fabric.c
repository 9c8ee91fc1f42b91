/* Puts two libfabric endpoints through tagged messages, RMA and atomics. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(x) ((x) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #x), exit(1)))
enum { SIZE = 200000 };

static struct fid_cq *cq[2];
static struct { char bytes[SIZE]; double real; uint32_t word; } target;
static char out[SIZE], in[SIZE];
static fi_addr_t source;

static struct fi_cq_tagged_entry done(int end, uint64_t flags) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_sreadfrom(cq[end], &entry, 1, &source, NULL, 60000) == 1 && entry.flags == flags);
    return entry;
}

static struct fi_cq_err_entry failed(int end) {
    struct fi_cq_err_entry entry = {0};
    CHECK(fi_cq_sread(cq[end], &entry, 1, NULL, 60000) == -FI_EAVAIL && fi_cq_readerr(cq[end], &entry, 0) == 1);
    return entry;
}

int main(void) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SOURCE | FI_MULTI_RECV | FI_RMA_EVENT;
    hints->ep_attr->type = FI_EP_MSG;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    hints->tx_attr->msg_order = FI_ORDER_SAS;
    CHECK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info) == -FI_ENODATA);
    hints->ep_attr->type = FI_EP_RDM;
    CHECK(!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info) && !strcmp(info->fabric_attr->prov_name, "rdmalab"));

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_ep *ep[2];
    struct fid_mr *mr;
    struct fid_cntr *accesses, *writes;
    CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));
    CHECK(!fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    CHECK(!fi_cntr_open(domain, &(struct fi_cntr_attr){0}, &accesses, NULL) && !fi_cntr_open(domain, &(struct fi_cntr_attr){0}, &writes, NULL));
    fi_addr_t index;
    CHECK(fi_av_insert(av, (char[64]){0}, 1, &index, 0, NULL) == 0 && index == FI_ADDR_NOTAVAIL);
    for (int end = 0; end < 2; end++) {
        char name[64];
        CHECK(!fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}, &cq[end], NULL));
        CHECK(!fi_endpoint(domain, info, &ep[end], NULL) && !fi_ep_bind(ep[end], &av->fid, 0));
        CHECK(!fi_ep_bind(ep[end], &accesses->fid, FI_REMOTE_READ | FI_REMOTE_WRITE));
        CHECK(!fi_ep_bind(ep[end], &cq[end]->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(ep[end]));
        CHECK(!fi_getname(&ep[end]->fid, name, &(size_t){sizeof name}) && fi_av_insert(av, name, 1, NULL, 0, NULL) == 1);
    }
    for (int i = 0; i < SIZE; i++) out[i] = i * 7 + i / 251;

    CHECK(!fi_tinjectdata(ep[0], "first", 6, 99, 1, 0x15) && !fi_tsend(ep[0], out, SIZE, NULL, 1, 0x25, out));
    CHECK(!fi_trecv(ep[1], in, SIZE, NULL, FI_ADDR_UNSPEC, 0x20, 0xf, in));
    struct fi_cq_tagged_entry entry = done(1, FI_TAGGED | FI_RECV);
    CHECK(entry.op_context == in && entry.tag == 0x25 && entry.len == SIZE && source == 0 && !memcmp(in, out, SIZE));
    CHECK(done(0, FI_TAGGED | FI_SEND).op_context == out && !fi_trecv(ep[1], in, 4, NULL, FI_ADDR_UNSPEC, 0x15, 0, NULL));
    struct fi_cq_err_entry error = failed(1);
    CHECK(error.err == FI_ETRUNC && error.len == 4 && error.olen == 2 && error.data == 99 && !memcmp(in, "firs", 4));

    /* A buffer for several messages is given back with the last that fits. */
    CHECK(!fi_setopt(&ep[1]->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){100}, sizeof(size_t)));
    CHECK(!fi_recvmsg(ep[1], &(struct fi_msg){&(struct iovec){in, 250}, NULL, 1, FI_ADDR_UNSPEC, in}, FI_MULTI_RECV));
    for (int i = 0; i < 2; i++) {
        CHECK(!fi_inject(ep[0], out + 7 * i, 100, 1));
        entry = done(1, FI_MSG | FI_RECV | (i ? FI_MULTI_RECV : 0));
        CHECK(entry.buf == in + 100 * i && entry.len == 100 && !memcmp(entry.buf, out + 7 * i, 100));
    }

    CHECK(!fi_mr_reg(domain, &target, sizeof target, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
    CHECK(!fi_mr_bind(mr, &writes->fid, FI_REMOTE_WRITE));
    uint64_t key = fi_mr_key(mr), at = (uintptr_t)target.bytes;
    CHECK(!fi_writedata(ep[0], out, SIZE, NULL, 7, 1, at, key, NULL));
    done(0, FI_RMA | FI_WRITE);
    CHECK(done(1, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).data == 7 && !memcmp(target.bytes, out, SIZE));
    CHECK(!fi_readv(ep[0], (struct iovec[]){{in + 9, SIZE - 9}, {in, 9}}, NULL, 2, 1, at, key, NULL));
    done(0, FI_RMA | FI_READ);
    CHECK(!memcmp(in + 9, out, SIZE - 9) && !memcmp(in, out + SIZE - 9, 9));

    double before;
    uint32_t old;
    size_t count;
    CHECK(!fi_inject_atomic(ep[0], &(double){1.5}, 1, 1, (uintptr_t)&target.real, key, FI_DOUBLE, FI_SUM));
    CHECK(!fi_fetch_atomic(ep[0], &(double){3}, 1, NULL, &before, NULL, 1, (uintptr_t)&target.real, key, FI_DOUBLE, FI_PROD, NULL));
    done(0, FI_ATOMIC | FI_READ);
    CHECK(before == 1.5 && target.real == 4.5);
    for (uint32_t swap = 5; swap < 7; swap++) {
        CHECK(!fi_compare_atomic(ep[0], &swap, 1, NULL, &(uint32_t){0}, NULL, &old, NULL, 1, (uintptr_t)&target.word, key, FI_UINT32, FI_CSWAP, NULL));
        done(0, FI_ATOMIC | FI_READ);
        CHECK(target.word == 5 && old == (swap == 5 ? 0 : 5));
    }
    CHECK(!fi_atomicvalid(ep[0], FI_INT8, FI_BXOR, &count) && fi_atomicvalid(ep[0], FI_FLOAT, FI_BXOR, &count) == -FI_EOPNOTSUPP);

    CHECK(!fi_write(ep[0], out, 8, NULL, 1, at, key ^ 1, NULL) && failed(0).err == FI_EACCES);
    /* One write and one atomic fetched nothing. One read and three atomics did. */
    CHECK(!fi_cntr_wait(accesses, 6, 60000) && fi_cntr_read(accesses) == 6 && fi_cntr_read(writes) == 2);
    struct fid *all[] = {&mr->fid, &ep[0]->fid, &ep[1]->fid, &accesses->fid, &writes->fid, &cq[0]->fid, &cq[1]->fid, &av->fid, &domain->fid, &fabric->fid};
    for (int i = 0; i < 10; i++) CHECK(!fi_close(all[i]));
    fi_freeinfo(info);
    return 0;
}
