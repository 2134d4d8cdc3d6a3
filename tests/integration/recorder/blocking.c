/* Blocks in many system calls at once, one to a thread or a process, and prints how each ended.
 *
 *     blocking threads|processes SECONDS
 *
 * SECONDS is every time-out. The other end of each transfer waits for a lock on the file "gate".
 * Before its call, each caller adds its ids and those of three idle children to the file "callers".
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define BIG (1 << 19)
#define CHECK(x) ((x) < 0 ? perror(#x), exit(99) : (void)0)
#define CALL(name, ...) call(SYS_##name, (long[6]){__VA_ARGS__})
#define P (long)

static int seconds, callers;
static char data[BIG];
static __thread int handled, clobbered, peer_runs;
static __thread double took;
static __thread pthread_t peer;
static __thread char got[64];

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static int idle_child(void) {
    int pid = syscall(SYS_fork);
    if (pid) return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    syscall(SYS_close_range, 0, ~0U, 0);
    for (;;) pause();
}

/* With no C library in between, so that a register which did not survive shows. */
static long call(long number, long *a) {
    dprintf(callers, "%d %d %d %d %d\n", getpid(), gettid(), idle_child(), idle_child(), idle_child());
    double began = now();
    long first = a[0], second = a[1], third = a[2];
    register long fourth asm("r10") = a[3], fifth asm("r8") = a[4], sixth asm("r9") = a[5];
    asm volatile("syscall"
                 : "+a"(number), "+D"(first), "+S"(second), "+d"(third), "+r"(fourth), "+r"(fifth), "+r"(sixth)
                 :: "rcx", "r11", "memory");
    long after[6] = {first, second, third, fourth, fifth, sixth};
    clobbered = memcmp(a, after, sizeof after) != 0;
    took = now() - began;
    return number;
}

static void pass_gate(void) { CHECK(flock(open("gate", O_RDONLY), LOCK_SH)); }

static void start_peer(void *(*work)(void *), long argument) {
    sigset_t all, before;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_create(&peer, 0, work, (void *)argument);
    pthread_sigmask(SIG_SETMASK, &before, 0);
    peer_runs = 1;
}

/* Returns how many bytes came, or -1 if they were not the right ones. */
static void *drain(void *fd) {
    char piece[1 << 14];
    long total = 0, count;
    pass_gate();
    for (; (count = read(P fd, piece, sizeof piece)) > 0; total += count)
        if (total + count > BIG || memcmp(piece, data + total, count)) return (void *)-1;
    return (void *)total;
}
static void *say_more(void *fd) { return pass_gate(), write(P fd, "efgh", 4), NULL; }
static void *hang_up(void *fd) { return pass_gate(), close(P fd), NULL; }
static void *reset(void *fd) {
    setsockopt(P fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    return hang_up(fd);
}

typedef struct { int ours, theirs; } Ends;

static void set(int fd, int option, int value) { CHECK(setsockopt(fd, SOL_SOCKET, option, &value, sizeof value)); }
static int timed(int fd, int option) {
    CHECK(setsockopt(fd, SOL_SOCKET, option, &(struct timeval){seconds}, sizeof(struct timeval)));
    return fd;
}
static Ends piped(void) { int p[2]; CHECK(pipe(p)); return (Ends){p[1], p[0]}; }
static Ends paired(int type) { int s[2]; CHECK(socketpair(AF_UNIX, type, 0, s)); return (Ends){s[0], s[1]}; }
static Ends local(void) { return paired(SOCK_STREAM); }
static int listener(struct sockaddr_in *address) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    set(fd, SO_RCVBUF, 1 << 16);
    CHECK(bind(fd, address, sizeof *address)), CHECK(listen(fd, 0));
    getsockname(fd, address, &(socklen_t){sizeof *address});
    return fd;
}
static Ends tcp(void) {
    struct sockaddr_in address;
    int server = listener(&address), fd = socket(AF_INET, SOCK_STREAM, 0);
    set(fd, SO_SNDBUF, 1 << 16);
    CHECK(connect(fd, &address, sizeof address));
    return (Ends){fd, accept(server, 0, 0)};
}
static Ends terminal(int minimum, int tenths) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    char name[64];
    struct termios modes;
    CHECK(master), unlockpt(master), ptsname_r(master, name, sizeof name);
    int slave = open(name, O_RDWR | O_NOCTTY);
    tcgetattr(slave, &modes), cfmakeraw(&modes);
    modes.c_cc[VMIN] = minimum, modes.c_cc[VTIME] = tenths > 255 ? 255 : tenths;
    CHECK(tcsetattr(slave, TCSANOW, &modes));
    return (Ends){slave, master};
}

static int drained(Ends ends) { return start_peer(drain, ends.theirs), ends.ours; }
static int begun(Ends ends, void *(*then)(void *)) {
    write(ends.theirs, "abcd", 4);
    if (then) start_peer(then, ends.theirs);
    return ends.ours;
}
/* How much fits in a buffer differs from run to run, so a part counts as 1. */
static long part(long count) { return count > 0 && count < BIG ? 1 : count; }
static long sent(int fd, long count) {
    void *arrived;
    close(fd), pthread_join(peer, &arrived), peer_runs = 0;
    strcpy(got, P arrived == count ? "arrived" : "corrupt");
    return part(count);
}

#define THIRDS (struct iovec[]){{data, 100000}, {data, 0}, {data + 100000, 300000}, {data + 400000, BIG - 400000}}
#define HALVES (struct iovec[]){{got, 6}, {got + 6, 2}}
#define WAIT P &(struct timespec){seconds}
#define EVENT P &(struct epoll_event){}
#define DATAGRAMS (struct mmsghdr[]){{{0, 0, &(struct iovec){got, 4}, 1}}, {{0, 0, &(struct iovec){got + 4, 4}, 1}}}

static long pipe_write(void) { int fd = drained(piped()); return sent(fd, CALL(write, fd, P data, BIG)); }
static long pipe_writev(void) { int fd = drained(piped()); return sent(fd, CALL(writev, fd, P THIRDS, 4)); }
static long pipe_read(void) { Ends e = piped(); start_peer(say_more, e.ours); return CALL(read, e.theirs, P got, 8); }
static long pipe_closed(void) { Ends e = piped(); start_peer(hang_up, e.theirs); return part(CALL(write, e.ours, P data, BIG)); }
static long local_write(void) { int fd = drained(local()); return sent(fd, CALL(write, fd, P data, BIG)); }
static long local_sendmsg(void) { int fd = drained(local()); return sent(fd, CALL(sendmsg, fd, P &(struct msghdr){0, 0, THIRDS, 4})); }
static long tcp_send(void) { int fd = drained(tcp()); return sent(fd, CALL(sendto, fd, P data, BIG)); }
static long tcp_sendfile(void) {
    int fd = drained(tcp()), file = memfd_create("data", 0);
    write(file, data, BIG);
    return sent(fd, CALL(sendfile, fd, file, P &(off_t){0}, BIG));
}
static long terminal_write(void) { int fd = drained(terminal(1, 0)); return sent(fd, CALL(write, fd, P data, BIG)); }
static long terminal_minimum(void) { return CALL(read, begun(terminal(8, 0), say_more), P got, 16); }
static long local_waitall(void) { return CALL(recvfrom, begun(local(), say_more), P got, 8, MSG_WAITALL); }
static long tcp_recvmsg(void) { return CALL(recvmsg, begun(tcp(), say_more), P &(struct msghdr){0, 0, HALVES, 2}, MSG_WAITALL); }
static long tcp_peek(void) { return CALL(recvfrom, begun(tcp(), say_more), P got, 8, MSG_WAITALL | MSG_PEEK); }
static long tcp_ended(void) { return CALL(recvfrom, begun(tcp(), hang_up), P got, 8, MSG_WAITALL); }
static long tcp_reset(void) {
    int fd = begun(tcp(), reset);
    long count = CALL(recvfrom, fd, P got, 8, MSG_WAITALL);
    pthread_join(peer, 0), peer_runs = 0;
    sprintf(got + 4, "-then-%d", read(fd, (char[1]){}, 1) < 0 ? errno : 0);
    return count;
}
static long low_water(void) { int fd = begun(local(), say_more); set(fd, SO_RCVLOWAT, 8); return CALL(read, fd, P got, 16); }
static long datagrams(void) { return CALL(recvmmsg, begun(paired(SOCK_DGRAM), say_more), P DATAGRAMS, 2); }
static long epoll_endless(void) {
    Ends ends = local();
    int poll = epoll_create1(0);
    epoll_ctl(poll, EPOLL_CTL_ADD, ends.ours, &(struct epoll_event){EPOLLIN});
    start_peer(say_more, ends.theirs);
    return CALL(epoll_wait, poll, EVENT, 1, -1);
}

static long timed_epoll(void) { return CALL(epoll_wait, epoll_create1(0), EVENT, 1, 1000 * seconds); }
static long timed_epoll_pwait(void) { return CALL(epoll_pwait, epoll_create1(0), EVENT, 1, 1000 * seconds, P &(long){0}, 8); }
static long timed_epoll_pwait2(void) { return CALL(epoll_pwait2, epoll_create1(0), EVENT, 1, WAIT); }
static long timed_signal(void) { return CALL(rt_sigtimedwait, P &(long){1 << (SIGUSR2 - 1)}, 0, WAIT, 8); }
static long timed_semaphore(void) {
    int set = semget(IPC_PRIVATE, 1, 0600);
    long result = CALL(semtimedop, set, P &(struct sembuf){0, -1}, 1, WAIT);
    return semctl(set, 0, IPC_RMID), result;
}
static long timed_futex(void) { return CALL(futex, P &(int){0}, FUTEX_WAIT, 0, WAIT); }
static long timed_poll(void) { return CALL(poll, 0, 0, 1000 * seconds); }
static long timed_select(void) { return CALL(select, 0, 0, 0, 0, P &(struct timeval){seconds}); }
static long timed_sleep(void) { return CALL(nanosleep, WAIT); }
static long timed_aio(void) {
    aio_context_t context = 0;
    CHECK(syscall(SYS_io_setup, 1, &context));
    return CALL(io_getevents, context, 1, 1, P &(struct io_event){}, WAIT);
}
static long timed_read(void) { return CALL(read, timed(local().ours, SO_RCVTIMEO), P got, 8); }
static long timed_waitall(void) { return CALL(recvfrom, timed(begun(tcp(), 0), SO_RCVTIMEO), P got, 8, MSG_WAITALL); }
static long timed_send(void) { return part(CALL(sendto, timed(local().ours, SO_SNDTIMEO), P data, BIG)); }
static long timed_accept(void) { return CALL(accept, timed(listener(&(struct sockaddr_in){}), SO_RCVTIMEO)); }
static long timed_connect(void) {
    struct sockaddr_in address;
    listener(&address);
    CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address)); /* fills the queue */
    return CALL(connect, timed(socket(AF_INET, SOCK_STREAM, 0), SO_SNDTIMEO), P &address, sizeof address);
}
static long timed_terminal(void) { return CALL(read, terminal(0, 10 * seconds).ours, P got, 8); }
/* Its buffer must come from disk, so the thread sleeps once more on its way out of the call. */
static long timed_between_bytes(void) {
    int file = open("page", O_RDWR | O_CREAT, 0600);
    write(file, data, 4096), fsync(file), posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    long count = CALL(read, begun(terminal(8, 10 * seconds), 0), P page, 8);
    memcpy(got, page, count > 0 ? count : 0);
    return count;
}

#define C(name) {#name, name}
static struct Case { char *name; long (*run)(void); } cases[] = {
    C(pipe_write), C(pipe_writev), C(pipe_read), C(pipe_closed), C(local_write), C(local_sendmsg),
    C(tcp_send), C(tcp_sendfile), C(terminal_write), C(terminal_minimum), C(local_waitall),
    C(tcp_recvmsg), C(tcp_peek), C(tcp_ended), C(tcp_reset), C(low_water), C(datagrams),
    C(epoll_endless), C(timed_epoll), C(timed_epoll_pwait), C(timed_epoll_pwait2), C(timed_signal),
    C(timed_semaphore), C(timed_futex), C(timed_poll), C(timed_select), C(timed_sleep), C(timed_aio),
    C(timed_read), C(timed_waitall), C(timed_send), C(timed_accept), C(timed_connect),
    C(timed_terminal), C(timed_between_bytes),
};
#define CASES (int)(sizeof cases / sizeof *cases)

static void *run(void *which) {
    struct Case *one = which;
    long result = one->run();
    dprintf(1, "%s %.3f %ld [%s] handled=%d clobbered=%d\n", one->name, took, result, got, handled, clobbered);
    if (peer_runs) pthread_join(peer, 0);
    return 0;
}

static void note(int number) { handled = took == 0; }

int main(int argc, char **argv) {
    pthread_t threads[CASES];
    int pids[CASES], in_threads = !strcmp(argv[1], "threads");
    seconds = atoi(argv[2]);
    callers = open("callers", O_WRONLY | O_APPEND | O_CREAT, 0600);
    for (int n = 0; n < BIG; n++) data[n] = n % 251;
    signal(SIGHUP, SIG_IGN), signal(SIGPIPE, SIG_IGN);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note}, 0);
    for (int n = 0; n < CASES; n++)
        if (in_threads) pthread_create(threads + n, 0, run, cases + n);
        else if ((pids[n] = fork()) == 0) run(cases + n), _exit(0);
    for (int n = 0; n < CASES; n++)
        if (in_threads) pthread_join(threads[n], 0);
        else waitpid(pids[n], 0, 0);
}
