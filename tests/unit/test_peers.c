#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <math.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/network.h"
#include "base/peers.h"

struct pair {
    int ours, theirs;
};

static struct pair connect_pair(int stall_seconds)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0), theirs = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    socket_limit_stalls(listener, stall_seconds);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    assert_int_equal(connect(theirs, (struct sockaddr *)&address, sizeof address), 0);
    const struct pair pair = {accept(listener, NULL, NULL), theirs};
    close(listener);
    return pair;
}

static void close_pair(struct pair pair)
{
    close(pair.ours);
    close(pair.theirs);
}

static void assert_open(struct pair pair)
{
    assert_int_equal(send(pair.ours, "x", 1, MSG_NOSIGNAL), 1);
    assert_int_equal(recv(pair.theirs, &(char){0}, 1, 0), 1);
}

static void a_peer_that_takes_nothing_is_dropped_and_a_quiet_one_is_not(void **state)
{
    (void)state;
    const struct pair quiet = connect_pair(1), stalled = connect_pair(1);
    static const char piece[65536];
    while (send(stalled.ours, piece, sizeof piece, MSG_NOSIGNAL) > 0)
        continue;
    assert_true(errno == ETIMEDOUT || errno == EPIPE);
    assert_open(quiet);
    close_pair(quiet);
    close_pair(stalled);
}

static void only_a_peer_past_its_deadline_is_hung_up(void **state)
{
    (void)state;
    const struct pair late = connect_pair(60), served = connect_pair(60), removed = connect_pair(60);
    struct peer list[] = {{late.ours, INFINITY, NULL}, {removed.ours, INFINITY, NULL}, {served.ours, INFINITY, NULL}};
    struct peers peers;
    assert_true(peers_start(&peers, &(struct error){0}));
    for (int i = 0; i < 3; i++)
        peers_add(&peers, &list[i]);
    peers_remove(&peers, &list[1]);
    list[0].deadline = list[1].deadline = clock_seconds();
    assert_int_equal(recv(late.theirs, &(char){0}, 1, 0), 0);
    peers_stop(&peers);
    assert_open(served);
    assert_open(removed);
    close_pair(late);
    close_pair(served);
    close_pair(removed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_peer_that_takes_nothing_is_dropped_and_a_quiet_one_is_not),
        cmocka_unit_test(only_a_peer_past_its_deadline_is_hung_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
