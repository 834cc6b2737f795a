/* Threads that spilling must not disturb, while the main thread fills and refills its memory.
   Prints the name of each that noticed. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define MIB (1 << 20)
#define WAIT_MS 1500
#define COUNTER_COUNT (4 * MIB / (int)sizeof(long))

static atomic_bool is_over;
static atomic_int waiting_count;
static int pipe_ends[2];
static volatile long *ticks, tick_count;

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static bool counts(void) {
    volatile long *counters = calloc(COUNTER_COUNT, sizeof(long)), round = 0;
    for (; !is_over; round++, usleep(100))
        for (int index = 0; index < COUNTER_COUNT; index += 256) counters[index]++;
    for (int index = 0; index < COUNTER_COUNT; index += 256)
        if (counters[index] != round) return false;
    return true;
}

static bool waited(double since_ms, bool is_as_expected) {
    waiting_count--;
    return is_as_expected && now_ms() - since_ms >= WAIT_MS;
}

static bool sleeps(void) {
    double since_ms = now_ms();
    return waited(since_ms, !usleep(WAIT_MS * 1000));
}

static bool polls(void) {
    double since_ms = now_ms();
    return waited(since_ms, !poll(NULL, 0, WAIT_MS));
}

static bool selects(void) {
    double since_ms = now_ms();
    return waited(since_ms, !select(0, NULL, NULL, NULL, &(struct timeval){0, WAIT_MS * 1000}));
}

static bool awaits_semaphore(void) {
    double since_ms = now_ms();
    sem_t never;
    struct timespec deadline;
    sem_init(&never, 0, 0);
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    return waited(since_ms, sem_timedwait(&never, &deadline) && errno == ETIMEDOUT);
}

static bool writes_to_pipe(void) {
    char *data = memset(malloc(MIB), 7, MIB);
    bool is_whole = true;
    while (!is_over) is_whole &= write(pipe_ends[1], data, MIB) == MIB;
    close(pipe_ends[1]);
    return is_whole;
}

static bool reads_from_pipe(void) {
    char *data = malloc(MIB);
    ssize_t count;
    while ((count = read(pipe_ends[0], memset(data, 0, 65536), 65536)) > 0 && usleep(300) < 1)
        if (memchr(data, 0, (size_t)count)) return false;
    return !count;
}

static void discard_unseen(void *start, size_t size) {
#ifdef __x86_64__
    long number = SYS_madvise;
    __asm__ volatile("syscall" : "+a"(number) : "D"(start), "S"(size), "d"(MADV_DONTNEED) : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = SYS_madvise, x0 __asm__("x0") = (long)start;
    register long x1 __asm__("x1") = (long)size, x2 __asm__("x2") = MADV_DONTNEED;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
#endif
}

/* As Go's runtime does. */
static bool makes_own_system_calls(void) {
    char *own = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(own, 1, 4 * MIB);
    while (!is_over) usleep(1000);
    discard_unseen(own, 4 * MIB);
    return !memchr(own, 1, 4 * MIB);
}

static bool locks_memory(void) {
    enum { SIZE = 65536 };
    char *block = memset(aligned_alloc(SIZE, 2 * MIB), 1, 2 * MIB);
    unsigned char is_resident[SIZE / 4096] = {0};
    if (mlock(block, SIZE)) return false;
    while (!is_over) usleep(1000);
    return !mincore(block, SIZE, is_resident) && is_resident[0] & 1 && msync(block, SIZE, MS_INVALIDATE);
}

/* As a GPU's driver does. Where io_uring is forbidden there is no way to pin, and nothing to see. */
static bool pins_memory(void) {
    char parameters[120] = {0}, *block = memset(aligned_alloc(MIB, 2 * MIB), 1, 2 * MIB);
    mkdir("dev", 0700);
    mmap(NULL, 1, PROT_NONE, MAP_SHARED, open("dev/nvidia0", O_CREAT | O_RDWR, 0600), 0);
    long ring = syscall(SYS_io_uring_setup, 1, parameters);
    if (syscall(SYS_io_uring_register, ring, 0, &(struct iovec){block + MIB, 32768}, 1)) return true;
    while (!is_over) usleep(1000);
    /* It may have been spilled before it was pinned, so its mapping tells nothing. */
    unsigned long entry = 0, page = (unsigned long)(block + MIB) / (unsigned long)getpagesize();
    if (pread(open("/proc/self/pagemap", O_RDONLY), &entry, 8, (off_t)page * 8) != 8) return false;
    return entry >> 61 == 4; /* present, and of no file */
}

static void *nothing(void *value) { return value; }

static bool starts_threads(void) {
    for (pthread_t thread; !is_over; usleep(200))
        if (pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL)) return false;
    return true;
}

static void tick(int number) {
    ticks[tick_count++ * 512 % COUNTER_COUNT] += number == SIGALRM;
}

static bool handles_signals(void) {
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
    ticks = calloc(COUNTER_COUNT, sizeof(long));
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    while (!is_over) usleep(1000);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    long sum = 0;
    for (int index = 0; index < COUNTER_COUNT; index++) sum += ticks[index];
    return sum == tick_count && sum > 0;
}

#define NAMED(function) {#function, function}
static const struct Bystander {
    const char *name;
    bool (*run)(void);
} bystanders[] = {
    NAMED(counts),         NAMED(counts),          NAMED(sleeps),
    NAMED(polls),          NAMED(selects),         NAMED(awaits_semaphore),
    NAMED(writes_to_pipe), NAMED(reads_from_pipe), NAMED(makes_own_system_calls),
    NAMED(locks_memory),   NAMED(starts_threads),  NAMED(handles_signals),
    NAMED(pins_memory),
};

static void *run(void *argument) {
    const struct Bystander *bystander = argument;
    if (!bystander->run()) puts(bystander->name);
    return NULL;
}

int main(void) {
    enum { COUNT = sizeof bystanders / sizeof *bystanders, BLOCK_COUNT = 16 };
    pthread_t threads[COUNT];
    pthread_attr_t on_the_heap;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_attr_init(&on_the_heap);
    pthread_attr_setstack(&on_the_heap, aligned_alloc(65536, MIB), MIB);
    if (pipe(pipe_ends)) return 1;
    waiting_count = 4;
    for (int index = 0; index < COUNT; index++)
        pthread_create(&threads[index], index ? NULL : &on_the_heap, run, (void *)&bystanders[index]);
    char *blocks[BLOCK_COUNT] = {0};
    for (int turn = 0; waiting_count || turn < 4 * BLOCK_COUNT; turn++) {
        char **block = &blocks[turn % BLOCK_COUNT];
        if (*block && (*block)[turn] != (char)(turn - BLOCK_COUNT)) puts("main");
        *block = memset(*block ? *block : malloc(8 * MIB), turn, 8 * MIB);
    }
    is_over = true;
    for (int index = 0; index < COUNT; index++) pthread_join(threads[index], NULL);
    /* glibc sends all threads the signal that a pause uses, and must still get it. */
    pthread_create(&threads[0], NULL, (void *)pause, NULL);
    if (setuid(getuid())) puts("setuid");
    puts("done");
    return 0;
}
