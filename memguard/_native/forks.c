/* Makes the forks of a guarded process wait for the poller when they have used up its headroom.
 *
 * Busy workers fill several MiB a millisecond, and compete with the poller for the cores. So a fork
 * keeps the gate's hooks, though it fails no allocation. It adds its growth to a sum in a shared
 * page, and waits while that is above what the poller last allowed. The poller alone decides: it
 * ends the worker, or allows more. Programs that are started by exec are only polled.
 *
 * A new fork also copies shared pages, such as the free ones that malloc hands out first. That adds
 * nothing to its usage, so page faults stand in for it until the poller has measured it. Later
 * faults are mostly temporaries that come and go, and must not hold the worker up.
 */
#include "core.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define PAUSE_US 500
#define PATIENCE_NS 1000000000
#define LONGEST_WAIT_COUNT 120 /* of those: a busy parent may be spinning for this fork */
#define MOST_COPIED_BYTES (32 * MIB)
#define MOST_BUSY_FORKS 64 /* each may allocate this share of the headroom unmeasured */

typedef struct {
    _Atomic int64_t grown_bytes, allowed_bytes;
    _Atomic int64_t copied_bytes, forgiven_bytes; /* their difference is a part of grown_bytes */
    clockid_t parents_cpu_clock;
} Growth;

static Growth *_Atomic of_children, *_Atomic of_parent;
static bool is_limited; /* this process has a guard that its forks wait for */
static struct {
    int64_t first_bytes, own_bytes, copied_bytes;
} reported; /* by this fork */

/* In a new fork. The fork of a fork adds to the sum of the nearest process that has a guard. */
void forks_inherit(void) {
    if (of_children && is_limited) of_parent = of_children;
    of_children = NULL;
    memset(&reported, 0, sizeof reported);
}

bool forks_is_counted(void) { return of_parent; }

static bool is_over(const Growth *growth) { return growth->grown_bytes >= growth->allowed_bytes; }

bool forks_must_wait(void) { return of_children && is_over(of_children); }

static void report(Growth *growth, int64_t own_bytes) {
    if (!reported.first_bytes) reported.first_bytes = reported.own_bytes = own_bytes;
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    int64_t faulted_bytes = (int64_t)usage.ru_minflt * sysconf(_SC_PAGESIZE);
    int64_t copied_bytes = MIN(faulted_bytes - own_bytes + reported.first_bytes, MOST_COPIED_BYTES);
    int64_t more_bytes = MAX(copied_bytes - reported.copied_bytes, 0);
    growth->copied_bytes += more_bytes;
    growth->grown_bytes += own_bytes - reported.own_bytes + more_bytes;
    reported.own_bytes = own_bytes;
    reported.copied_bytes += more_bytes;
}

/* The poller cannot come while a native call holds the GIL. Such a call is waited for while it
   computes, but a parent that is idle or dead may never answer. */
static bool await_allowance(Growth *growth) {
    for (int count = 0; count < LONGEST_WAIT_COUNT && is_over(growth); count++) {
        int64_t cpu_before_ns = clock_ns(growth->parents_cpu_clock);
        int64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + PATIENCE_NS;
        while (is_over(growth) && clock_ns(CLOCK_MONOTONIC) < deadline_ns) usleep(PAUSE_US);
        if (!is_over(growth)) return true;
        int64_t guess_bytes = growth->copied_bytes; /* which is no reason to wait longer */
        growth->grown_bytes -= guess_bytes - atomic_exchange(&growth->forgiven_bytes, guess_bytes);
        if (clock_ns(growth->parents_cpu_clock) - cpu_before_ns < PATIENCE_NS / 8) break;
    }
    return !is_over(growth);
}

/* Returns how much this process may allocate before it calls again. Call it locked; the ledger is
   let go during a wait. */
int64_t forks_await_headroom(int64_t own_bytes) {
    Growth *growth = of_parent;
    if (!growth) return UNLIMITED;
    report(growth, own_bytes);
    if (is_over(growth)) {
        ledger_unlock();
        if (!await_allowance(growth)) of_parent = NULL; /* from now on it is only polled */
        ledger_lock();
    }
    return (growth->allowed_bytes - growth->grown_bytes) / MOST_BUSY_FORKS;
}

PyObject *forks_growth(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    long long grown_bytes = of_children ? of_children->grown_bytes : 0;
    long long copied_bytes = of_children ? of_children->copied_bytes : 0;
    return Py_BuildValue("LL", grown_bytes, copied_bytes);
}

PyObject *forks_allow(PyObject *Py_UNUSED(module), PyObject *size) {
    long long allowed_bytes = PyLong_AsLongLong(size);
    if (PyErr_Occurred()) return NULL;
    is_limited = allowed_bytes < UNLIMITED;
    if (is_limited && !of_children) {
        Growth *page =
            mmap(NULL, sizeof(Growth), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (page != MAP_FAILED && !clock_getcpuclockid(getpid(), &page->parents_cpu_clock))
            of_children = page;
    }
    if (of_children) of_children->allowed_bytes = MIN(allowed_bytes, UNLIMITED);
    Py_RETURN_NONE;
}
