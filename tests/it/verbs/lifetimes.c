/* Checks what rdma-core's manual pages promise of blocking, lifetimes, fork and events. Its argument is the device's address. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(x) ((x) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #x), exit(1)))

static struct rdma_event_channel *channels[2];
static struct sockaddr_in address = {.sin_family = AF_INET};
static struct rdma_cm_id *listener;
static _Atomic int is_acknowledged;

static struct rdma_cm_event *next(int end, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    /* An earlier connection's time wait may end at any moment. */
    while (CHECK(!rdma_get_cm_event(channels[end], &event)), event->event != type) {
        CHECK(event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
        rdma_ack_cm_event(event);
    }
    return event;
}

static void expect(int end, enum rdma_cm_event_type type) { rdma_ack_cm_event(next(end, type)); }

static struct rdma_cm_id *resolved(void) {
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(channels[0], &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, (void *)&address, 1000));
    expect(0, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(id->pd && !rdma_resolve_route(id, 1000));
    expect(0, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

static void add_queue_pair(struct rdma_cm_id *id) {
    CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1}));
}

static int descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder)) count++;
    return closedir(folder), count;
}

static void ignore(int signal) { (void)signal; }

static void leave(int signal) { (void)signal, exit(0); }

static void signals_interrupt_waits(void) {
    struct ibv_comp_channel *channel = ibv_create_comp_channel(listener->verbs);
    void *found;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    CHECK(rdma_get_cm_event(channels[0], (void *)&found) == -1 && errno == EINTR);
    CHECK(ibv_get_cq_event(channel, (void *)&found, &found) == -1 && errno == EINTR);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    CHECK(ibv_get_cq_event(channel, (void *)&found, &found) == -1 && errno == EAGAIN && !ibv_destroy_comp_channel(channel));
}

/* With a fixed address, the child can open the device only if closing it has freed that. */
static void a_child_opens_the_device_again(void) {
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *first = ibv_open_device(list[0]), *second = ibv_open_device(list[0]);
    struct ibv_device_attr_ex limits;
    int status;
    CHECK(first && second && first->async_fd != second->async_fd && !ibv_query_device_ex(first, NULL, &limits));
    CHECK(limits.orig_attr.vendor_id && limits.phys_port_cnt_ex == 1);
    CHECK(!ibv_create_cq(first, limits.orig_attr.max_cqe + 1, NULL, NULL, 0) && errno == EINVAL);
    CHECK(!ibv_close_device(first) && !ibv_close_device(second));
    ibv_free_device_list(list);
    if (fork()) CHECK(wait(&status) > 0 && WIFEXITED(status)), exit(WEXITSTATUS(status));
}

static void a_port_that_does_not_listen_rejects(void) {
    struct rdma_cm_id *id = resolved();
    add_queue_pair(id);
    CHECK(!rdma_connect(id, NULL));
    struct rdma_cm_event *event = next(0, RDMA_CM_EVENT_REJECTED);
    CHECK(event->status == 8);
    rdma_ack_cm_event(event);
    rdma_destroy_ep(id);
}

static void *acknowledge_cm_event(void *event) { return usleep(50000), is_acknowledged = 1, rdma_ack_cm_event(event), NULL; }
static void *acknowledge_cq_event(void *cq) { return usleep(50000), is_acknowledged = 1, ibv_ack_cq_events(cq, 1), NULL; }

static void asynchronous_event(enum ibv_event_type type, void *object) {
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(listener->verbs, &event) && event.event_type == type && (void *)event.element.qp == object);
    ibv_ack_async_event(&event);
}

static void a_connection_from_start_to_end(void) {
    static char bytes[8];
    int before = descriptors();
    struct rdma_cm_id *client = resolved();
    add_queue_pair(client);
    CHECK(!rdma_connect(client, &(struct rdma_conn_param){.responder_resources = 3, .initiator_depth = 2, .retry_count = 6, .rnr_retry_count = 5}));
    struct rdma_cm_event *event = next(1, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_conn_param theirs = event->param.conn;
    struct rdma_cm_id *server = event->id;
    rdma_ack_cm_event(event);
    CHECK(theirs.responder_resources == 2 && theirs.initiator_depth == 3 && theirs.retry_count == 6 && theirs.rnr_retry_count == 5);
    CHECK(theirs.qp_num == client->qp->qp_num && rdma_get_dst_port(server) == rdma_get_src_port(client));

    CHECK(!rdma_create_srq(server, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
    add_queue_pair(server);
    struct ibv_mr *mr = rdma_reg_msgs(server, bytes, sizeof bytes);
    CHECK(mr && !rdma_post_recv(server, NULL, bytes, 4, mr) && !ibv_modify_srq(server->srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
    CHECK(!rdma_accept(server, NULL));
    event = next(0, RDMA_CM_EVENT_ESTABLISHED);
    CHECK(event->param.conn.qp_num == server->qp->qp_num && event->param.conn.srq);
    rdma_ack_cm_event(event);
    expect(1, RDMA_CM_EVENT_ESTABLISHED);
    /* Each end has its two completion channels, as with the real library. */
    CHECK(descriptors() == before + 4);

    struct ibv_cq *cq;
    void *context;
    CHECK(!ibv_req_notify_cq(client->send_cq, 0) && !rdma_post_send(client, NULL, bytes + 4, 4, mr, 0));
    CHECK(!ibv_get_cq_event(client->send_cq_channel, &cq, &context) && cq == client->send_cq && context == client);
    asynchronous_event(IBV_EVENT_SRQ_LIMIT_REACHED, server->srq);
    CHECK(!rdma_post_write(client, NULL, bytes, 4, mr, 0, (uintptr_t)bytes, mr->rkey));
    asynchronous_event(IBV_EVENT_QP_ACCESS_ERR, server->qp);
    asynchronous_event(IBV_EVENT_QP_LAST_WQE_REACHED, server->qp);

    pthread_t thread;
    is_acknowledged = 0;
    CHECK(!rdma_disconnect(client) && !pthread_create(&thread, NULL, acknowledge_cq_event, cq));
    rdma_destroy_qp(client);
    CHECK(is_acknowledged && !pthread_join(thread, NULL));
    expect(0, RDMA_CM_EVENT_DISCONNECTED);
    expect(1, RDMA_CM_EVENT_DISCONNECTED);
    is_acknowledged = 0;
    CHECK(!pthread_create(&thread, NULL, acknowledge_cm_event, next(0, RDMA_CM_EVENT_TIMEWAIT_EXIT)));
    CHECK(!rdma_destroy_id(client) && is_acknowledged && !pthread_join(thread, NULL));
    rdma_destroy_ep(server);
    CHECK(!rdma_dereg_mr(mr) && descriptors() == before);
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && inet_pton(AF_INET, argv[1], &address.sin_addr));
    a_child_opens_the_device_again();
    for (int end = 0; end < 2; end++) channels[end] = rdma_create_event_channel();
    CHECK(!rdma_create_id(channels[1], &listener, NULL, RDMA_PS_TCP) && !rdma_bind_addr(listener, (void *)&address));
    address.sin_port = rdma_get_src_port(listener);
    signals_interrupt_waits();
    a_port_that_does_not_listen_rejects();
    CHECK(!rdma_listen(listener, 1));
    a_connection_from_start_to_end();
    /* A child may destroy what it has inherited, and that leaves the parent's alone. */
    int status;
    if (!fork()) exit(rdma_destroy_id(listener));
    CHECK(wait(&status) > 0 && status == 0);
    a_connection_from_start_to_end();
    /* A handler that exits will often interrupt a poll, and the exit must not wait for that. */
    struct ibv_cq *cq = ibv_create_cq(listener->verbs, 1, NULL, NULL, 0);
    CHECK(cq && !rdma_destroy_id(listener));
    signal(SIGALRM, leave);
    ualarm(20000, 0);
    for (;;) ibv_poll_cq(cq, 1, &(struct ibv_wc){0});
}
