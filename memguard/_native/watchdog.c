/* A thread that measures the process even while the GIL is held, so that the Python poller, which
   takes the GIL from the block, can sleep until there is something to decide. */
#include "core.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FASTEST_GROWTH_BYTES_PER_S 8e9 /* filling huge pages was measured at 7.5 GB/s */
#define SHORTEST_SLEEP_S 0.001
#define STUCK_AFTER_BYTES (20 * MIB) /* more than a trip that works ever lets through */
#define EMERGENCY_WITHIN_BYTES (512 * MIB) /* of the system's threshold, for time to start */
#define EMERGENCY_AFTER_BYTES (8 * MIB) /* the same, where the system has little more to give */

static pthread_t thread;
static bool is_running;
static atomic_bool should_stop;
static atomic_uint watchdog_wakeups, poller_wakeups; /* each counts how often it has rung */
static pthread_mutex_t record_mutex = PTHREAD_MUTEX_INITIALIZER;
static int record_descriptor = -1, used_at, location_at, location_digit_count;
static int64_t recorded_bytes;
static struct stat record_status;

static void notify(atomic_uint *wakeups) {
    ++*wakeups;
    syscall(SYS_futex, wakeups, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static unsigned await(atomic_uint *wakeups, unsigned wakeup_count, double timeout_s) {
    struct timespec timeout = {(time_t)timeout_s, (long)((timeout_s - (time_t)timeout_s) * 1e9)};
    syscall(SYS_futex, wakeups, FUTEX_WAIT_PRIVATE, wakeup_count, &timeout, NULL, 0);
    return *wakeups;
}

void watchdog_wake(void) { notify(&watchdog_wakeups); }

void poller_wake(void) { notify(&poller_wakeups); }

unsigned poller_wait(unsigned wakeup_count, double timeout_s) {
    return await(&poller_wakeups, wakeup_count, timeout_s);
}

/* Python cannot say this: the stuck call may hold the GIL until the process is killed. */
static void warn_uninterruptible(int64_t used_bytes) {
    static time_t told_at;
    if (time(NULL) - told_at < 5) return;
    told_at = time(NULL);
    char text[400];
    int length = snprintf(
        text, sizeof text,
        "memguard: %lld MiB in use, over the budget, in native code, a thread or a task that "
        "cannot be interrupted. The guard will raise when it returns. To stop such work in time, "
        "run it with memguard.isolated(...), %%%%memguard --isolate or `memguard run`.\n",
        (long long)(used_bytes / MIB));
    while (write(STDERR_FILENO, text, (size_t)length) < 0 && errno == EINTR) {}
}

/* The program may have closed it, and opened a file of its own under the same number. */
static bool has_record(void) {
    struct stat status;
    return !fstat(record_descriptor, &status) && status.st_ino == record_status.st_ino &&
           status.st_dev == record_status.st_dev;
}

/* The location goes in as hexadecimal digits, which need no escaping in the record's JSON. */
static void record(int64_t used_bytes, const char *location) {
    static char digits[2 * PATH_BYTES + 1];
    pthread_mutex_lock(&record_mutex);
    if (record_descriptor >= 0 && llabs(used_bytes - recorded_bytes) >= MIB && has_record()) {
        int length = snprintf(digits, sizeof digits, "%20lld", (long long)used_bytes);
        if (pwrite(record_descriptor, digits, (size_t)length, used_at) == length)
            recorded_bytes = used_bytes;
        memset(digits, ' ', sizeof digits);
        for (length = 0; *location && length < location_digit_count; location++) {
            digits[length++] = "0123456789abcdef"[*location >> 4 & 15];
            digits[length++] = "0123456789abcdef"[*location & 15];
        }
        if (length &&
            pwrite(record_descriptor, digits, (size_t)location_digit_count, location_at) < 0)
            recorded_bytes = 0;
    }
    pthread_mutex_unlock(&record_mutex);
}

static bool has_children(void) {
    siginfo_t unused;
    return !waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT); /* reaps nothing */
}

/* One reading. Returns the pause before the next. */
static double take_reading(void) {
    static char location[PATH_BYTES + 16];
    bool is_stuck = false, is_emergency = false;
    ledger_lock();
    spilling_update();
    int64_t used_bytes = ledger_measure(), headroom_bytes = UNLIMITED;
    for EACH_SCOPE(scope) {
        bool is_over = used_bytes >= scope_threshold(scope);
        if (!is_over || !scope->was_over)
            scope->own_at_threshold_bytes = scope_threshold(scope) - ledger.others_bytes;
        scope->was_over = is_over;
        if (!scope->is_stopping) continue;
        headroom_bytes = MIN(headroom_bytes, scope_threshold(scope) - used_bytes);
        if (!scope->has_warned && ledger.own_bytes > ledger.others_bytes &&
            ledger.own_bytes > scope->own_at_threshold_bytes + STUCK_AFTER_BYTES)
            is_stuck = scope->has_warned = true;
        bool is_near_limit = used_bytes >= ledger.system_threshold_bytes;
        int64_t allowed_bytes = is_near_limit ? EMERGENCY_AFTER_BYTES : STUCK_AFTER_BYTES;
        if (!scope->spills_in_emergency &&
            ledger.own_bytes > scope->own_at_threshold_bytes + allowed_bytes &&
            ledger.system_threshold_bytes - used_bytes < EMERGENCY_WITHIN_BYTES)
            is_emergency = scope->spills_in_emergency = true;
    }
    if (headroom_bytes < gate_credit_bytes) gate_credit_bytes = MAX(headroom_bytes, 0);
    headroom_bytes = MIN(headroom_bytes, ledger.lowest_bytes - used_bytes);
    if (ledger.awaits_child && has_children()) {
        ledger.awaits_child = false;
        poller_wake();
    }
    if (forks_must_wait()) poller_wake();
    double longest_s = events_poll();
    const Location *grown = events_growth_location();
    snprintf(location, grown->number ? sizeof location : 1, "%d:%s", grown->number, grown->file);
    ledger_unlock();
    if (is_emergency) spilling_start();
    if (is_stuck) warn_uninterruptible(used_bytes);
    record(used_bytes, location);
    double safe_s = (double)headroom_bytes / FASTEST_GROWTH_BYTES_PER_S;
    return MIN(MAX(safe_s, SHORTEST_SLEEP_S), longest_s);
}

static void *watch(void *unused) {
    double sleep_s = SHORTEST_SLEEP_S;
    for (unsigned wakeup_count = watchdog_wakeups; !should_stop;) {
        wakeup_count = await(&watchdog_wakeups, wakeup_count, sleep_s);
        if (!should_stop) sleep_s = take_reading();
    }
    return unused;
}

/* Returns 0 or an errno. */
int watchdog_start(void) {
    if (is_running) return 0;
    sigset_t all, before; /* the thread must never be the one that a signal goes to */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    should_stop = false;
    int error = pthread_create(&thread, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    is_running = !error;
    return error;
}

void watchdog_stop(void) {
    if (!is_running) return;
    should_stop = true;
    notify(&watchdog_wakeups);
    pthread_join(thread, NULL);
    is_running = false;
}

/* For a forked child. */
void watchdog_forget(void) {
    is_running = false;
    record_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    record_descriptor = -1;
}

/* The descriptor must stay open until another, or -1, has been given. */
void watchdog_record_to(int descriptor, int used_offset, int location_offset, int location_width) {
    pthread_mutex_lock(&record_mutex);
    record_descriptor = fstat(descriptor, &record_status) ? -1 : descriptor;
    used_at = used_offset, location_at = location_offset;
    location_digit_count = MIN(location_width, 2 * PATH_BYTES);
    recorded_bytes = 0;
    pthread_mutex_unlock(&record_mutex);
}
