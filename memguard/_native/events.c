/* The profiler's events: the memory usage and the user's line, each time that the usage changes.
 *
 * The allocator hooks log one every few MiB, and before a large block is freed, which marks exactly
 * where one line's growth ends. The watchdog logs the rest, so that memory from any allocator is
 * seen. An event holds the whole usage, not a change, so a dropped one only costs precision.
 * Nothing here allocates. _profile attributes the memory to lines, and defines the events' format.
 *
 * Events wait in a buffer while a guard is open. Under `memguard run` they are also streamed to a
 * pipe, so that they outlive a kill.
 */
#include "core.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOGGED_CHANGE_BYTES (512 * KIB)
#define MOVING_CREDIT_BYTES (2 * MIB)
#define CLOSE_CREDIT_BYTES (256 * KIB)
#define STEADY_CREDIT_BYTES (8 * MIB)
#define STEP_FROM_BYTES (16 * KIB) /* a smaller allocation may be any temporary of the loop */
#define REUSE_FROM_BYTES (64 * KIB)
#define ALWAYS_LOGGED_BYTES (32 * MIB)
#define BLOCK_COUNT 1021
#define EVENTS_BURST_NS 10000000
#define LONGEST_EVENT_NS 200000 /* more than that is a wait for a core */
#define FRUITLESS_COST_FACTOR 5 /* so a loop of temporaries gets a fifth of the allowance */
#define READINGS_AFTER_RISE 50
#define ALLOCATIONS_AFTER_RISE 16
#define ALLOCATIONS_AFTER_SLEEP 64
#define QUICKEST_POLL_S 0.002
#define BUSY_POLL_S 0.01
#define IDLE_POLL_S 0.15 /* waking costs more than reading */

_Atomic int64_t events_credit_bytes = UNLIMITED;

/* Large blocks whose freeing the hooks will see, each with the line that asked for it. */
static struct {
    _Atomic(void *) start;
    int64_t size_bytes;
    unsigned location_id;
} blocks[BLOCK_COUNT];
static _Thread_local int64_t asked_bytes;
static _Thread_local unsigned asked_location_id;

/* The rest is used with the ledger locked. */
static char buffer[256 * KIB], pipe_path[PATH_BYTES];
static size_t buffer_bytes, last_event_at;
static Location location, growth_location, explaining_location;
static int64_t explained_up_to_bytes; /* the usage that allocations from there explain */
static pid_t explaining_home_id;      /* their thread, if it is the home thread */
static int64_t logged_bytes;         /* the memory usage at the last event */
static int64_t claimed_bytes;       /* the same, with its allocation if that was large */
static bool is_growing;             /* the last event was of a rise */
static bool is_idle;              /* the watchdog is in one of its long sleeps */
static bool has_freed;              /* a tracked block was freed since the last allocation */
static int readings_left;    /* after a rise, so many readings look for the end of its line */
static int allocations_left; /* and so many allocations are logged even with no change to be seen */
static int dense_allocations_left; /* so many get less credit, after a rise in a sleep */
static Allowance allowance;
static const PyThreadState *streaming_state, *allocating_state;
static clockid_t allocating_clock;
static int64_t allocating_cpu_ns;

int64_t clock_ns(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

bool allowance_is_left(Allowance *share, int64_t burst_ns) {
    int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    share->left_ns = MIN(share->left_ns + (now_ns - share->at_ns) / TIME_OVER_COST, burst_ns);
    share->at_ns = now_ns;
    return share->left_ns > 0;
}

bool events_are_streamed(void) { return pipe_path[0]; }
static bool is_wanted(void) { return ledger.innermost || events_are_streamed(); }
const Location *events_growth_location(void) { return &growth_location; }

/* Call it locked. The pipe is opened anew each time, since a program may close what it finds. */
void events_emit(char kind, const char *details) {
    static char line[PIPE_BUF];
    int length = snprintf(line, sizeof line, "%c\t%d\t%lld\t%lld\t%s\n", kind, getpid(),
                          (long long)clock_ns(CLOCK_MONOTONIC), (long long)ledger.need_bytes,
                          details);
    if (length >= (int)sizeof line) return;
    if (ledger.innermost && buffer_bytes + (size_t)length > sizeof buffer)
        buffer_bytes = last_event_at; /* a native call keeps the poller waiting */
    if (ledger.innermost && buffer_bytes + (size_t)length <= sizeof buffer) {
        memcpy(buffer + (last_event_at = buffer_bytes), line, (size_t)length);
        buffer_bytes += (size_t)length;
    }
    int descriptor = events_are_streamed() ? open(pipe_path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    if (descriptor < 0) return;
    while (write(descriptor, line, (size_t)length) < 0 && errno == EINTR) {}
    close(descriptor);
}

static unsigned id_of(const Location *found) {
    unsigned hash = (unsigned)found->number;
    for (const char *at = found->file; *at; at++) hash = hash * 16777619 + (unsigned char)*at;
    return hash;
}

static const PyThreadState *home_state(void) {
    return ledger.innermost ? ledger.innermost->state : streaming_state;
}

/* The thread that last asked for memory, if it is still at work. Else the guard's, or the main. */
static void find_likely_location(void) {
    int64_t cpu_ns = allocating_state ? clock_ns(allocating_clock) : 0;
    stack_find(cpu_ns > allocating_cpu_ns + LONGEST_EVENT_NS ? allocating_state : NULL, &location);
    allocating_cpu_ns = cpu_ns;
    if (!location.number) stack_find(home_state(), &location);
}

/* A pool's threads have moved on, or wait, by the time that the watchdog sees what they took. So
   as far as their allocations explain the growth, it goes to the line of the last one logged. The
   same holds for the home thread's small allocations, if the watchdog finds it asleep. */
static void count_allocation(int64_t size_bytes, bool is_logged) {
    const PyThreadState *state = PyGILState_GetThisThreadState();
    bool is_home = state == home_state();
    if (!state || (is_home && size_bytes >= BLOCK_FROM_BYTES)) {
        explained_up_to_bytes = explaining_location.number = 0;
        return;
    }
    if (is_logged) explaining_location = location;
    explaining_home_id = is_home ? (pid_t)syscall(SYS_gettid) : 0;
    int64_t earlier_bytes = is_home ? 0 : MAX(explained_up_to_bytes - ledger.need_bytes, 0);
    int64_t unseen_bytes = is_home && !is_logged ? STEADY_CREDIT_BYTES : MOVING_CREDIT_BYTES;
    explained_up_to_bytes =
        ledger.need_bytes + MIN(earlier_bytes, ALWAYS_LOGGED_BYTES) + size_bytes + unseen_bytes;
}

static bool is_asleep(pid_t thread_id) {
    char text[128];
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread_id);
    int descriptor = open(text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    ssize_t length = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    text[MAX(length, 0)] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && !strncmp(name_end, ") S", 3);
}

static bool is_rise_explained(void) {
    if (!explaining_location.number || ledger.need_bytes > explained_up_to_bytes) return false;
    if (!explaining_home_id) return true;
    if (!is_asleep(explaining_home_id)) return false;
    /* A loop that sleeps can afford an event on each allocation, and on a busy machine it needs
       that: a thread that waits for a core after its sleep looks as if it were at work. */
    dense_allocations_left = ALLOCATIONS_AFTER_SLEEP;
    return true;
}

static void find_callers_location(void) {
    const PyThreadState *state = PyGILState_GetThisThreadState();
    stack_find(state, &location);
    if (!location.number) return find_likely_location();
    if (state == allocating_state) return;
    if (pthread_getcpuclockid(pthread_self(), &allocating_clock)) return;
    allocating_state = state;
    allocating_cpu_ns = 0;
}

static bool has_moved(void) {
    return llabs(ledger.need_bytes - logged_bytes) >= LOGGED_CHANGE_BYTES;
}

static void log_event(char kind, int64_t size_bytes, unsigned location_id) {
    static char details[3 * PATH_BYTES];
    /* The high-water mark counts mapped files too, so it needs an allocation or a rise to back
       it. */
    int64_t peak_bytes = is_growing ? ledger.mark_bytes : MIN(ledger.mark_bytes, claimed_bytes);
    snprintf(details, sizeof details, "%lld\t%lld\t%u\t%d\t%s\t%s", (long long)peak_bytes,
             (long long)size_bytes, location_id, location.number, location.file,
             location.library_file);
    events_emit(kind, details);
    is_growing = ledger.need_bytes > logged_bytes + LOGGED_CHANGE_BYTES / 2;
    if (is_growing) allocations_left = ALLOCATIONS_AFTER_RISE;
    if (location.number && (is_growing || kind == 'a' || kind == 'r')) {
        growth_location = location;
        readings_left = READINGS_AFTER_RISE;
    }
    claimed_bytes = kind == 'a' || kind == 'r' ? ledger.need_bytes + size_bytes : 0;
    logged_bytes = ledger.need_bytes;
    ledger.mark_bytes = 0;
}

/* Take the time since `allowance_is_left` off the allowance. */
static void charge(bool has_found_change) {
    int64_t spent_ns = MIN(clock_ns(CLOCK_MONOTONIC) - allowance.at_ns, LONGEST_EVENT_NS);
    allowance.left_ns -= spent_ns * (has_found_change ? 1 : FRUITLESS_COST_FACTOR);
}

void events_on_allocation(int64_t size_bytes, Kind kind) {
    if (gate_hook_depth) return;
    int saved_errno = errno;
    bool is_large = size_bytes >= BLOCK_FROM_BYTES, should_wake = false, is_snapshot_due = false;
    bool is_logged = false;
    ledger_lock();
    events_credit_bytes = is_wanted() ? STEADY_CREDIT_BYTES : UNLIMITED;
    bool is_affordable = allowance_is_left(&allowance, EVENTS_BURST_NS);
    if (is_wanted() && (is_affordable || size_bytes >= ALWAYS_LOGGED_BYTES)) {
        ledger_measure();
        /* The watchdog may have logged the growth already, so has_moved() alone would miss it. */
        bool is_after_rise = allocations_left > 0, is_changing = has_moved() || is_after_rise;
        allocations_left -= is_after_rise;
        if (is_changing) events_credit_bytes = MOVING_CREDIT_BYTES;
        if (is_changing && dense_allocations_left && dense_allocations_left--)
            events_credit_bytes = CLOSE_CREDIT_BYTES;
        is_logged = is_large || has_moved() || (is_after_rise && size_bytes >= STEP_FROM_BYTES) ||
                   (has_freed && size_bytes >= REUSE_FROM_BYTES);
        if (is_logged) {
            find_callers_location();
            bool is_block = kind & (KIND_ARRAY | KIND_TENSOR | KIND_POOL);
            asked_bytes = is_large && is_block ? size_bytes : 0;
            log_event(asked_bytes ? 'a' : is_large ? 'r' : 'w', size_bytes,
                 asked_location_id = id_of(&location));
        }
        has_freed = false;
        should_wake = is_idle && size_bytes >= ALWAYS_LOGGED_BYTES;
        is_snapshot_due = snapshot_is_due(size_bytes);
        charge(is_changing);
    }
    count_allocation(size_bytes, is_logged);
    ledger_unlock();
    if (should_wake) watchdog_wake();
    if (is_snapshot_due) snapshot_queue();
    errno = saved_errno;
}

static size_t index_of(const void *block) { return ((uintptr_t)block >> 12) % BLOCK_COUNT; }

void events_on_grant(void *block, size_t size_bytes) {
    if ((int64_t)size_bytes != asked_bytes) return;
    size_t index = index_of(block);
    ledger_lock();
    blocks[index].size_bytes = asked_bytes;
    blocks[index].location_id = asked_location_id;
    blocks[index].start = block;
    ledger_unlock();
    asked_bytes = 0;
}

void events_on_free(void *block) {
    size_t index = index_of(block);
    if (!block || blocks[index].start != block) return;
    int saved_errno = errno;
    ledger_lock();
    if (atomic_compare_exchange_strong(&blocks[index].start, &block, NULL) && is_wanted()) {
        allowance_is_left(&allowance, EVENTS_BURST_NS);
        ledger_measure();
        bool is_changing = has_moved() || allocations_left > 0;
        find_callers_location();
        log_event('f', blocks[index].size_bytes, blocks[index].location_id);
        /* Its pages may stay resident and go to the next line that asks, with no growth to see. */
        has_freed = true;
        events_credit_bytes = REUSE_FROM_BYTES - 1;
        charge(is_changing);
    }
    ledger_unlock();
    errno = saved_errno;
}

/* For the watchdog, locked and just after a reading. Returns how long the next one may wait. */
double events_poll(void) {
    static int64_t polled_at_ns, cpu_at_poll_ns, polled_bytes;
    static double pause_s;
    int64_t now_ns = clock_ns(CLOCK_MONOTONIC), cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    bool is_busy = 10 * (cpu_ns - cpu_at_poll_ns) > now_ns - polled_at_ns || events_are_streamed();
    bool is_quick = llabs(ledger.need_bytes - polled_bytes) >= MOVING_CREDIT_BYTES;
    polled_at_ns = now_ns, cpu_at_poll_ns = cpu_ns, polled_bytes = ledger.need_bytes;
    /* After a rise, further events tell that it has ended, and what its line held on being left. */
    if (is_wanted() && (has_moved() || is_growing || readings_left > 0)) {
        bool has_risen = has_moved() && ledger.need_bytes > logged_bytes;
        if (has_risen && is_rise_explained()) location = explaining_location;
        else find_likely_location();
        bool has_left = readings_left-- > 0 && id_of(&location) != id_of(&growth_location);
        if (has_moved() || is_growing || has_left) log_event('w', 0, 0);
        if (has_left && !is_growing) {
            readings_left = 0;
            snapshot_repeat();
        }
    }
    if (is_wanted() && snapshot_is_due(0)) events_credit_bytes = 0;
    pause_s = is_quick ? QUICKEST_POLL_S : MAX(1.3 * pause_s, QUICKEST_POLL_S);
    pause_s = MIN(pause_s, is_busy ? BUSY_POLL_S : IDLE_POLL_S);
    is_idle = pause_s > BUSY_POLL_S;
    return pause_s;
}

/* Call it locked, before a guard's scope is linked in. */
void events_begin(void) {
    if (!is_wanted()) {
        buffer_bytes = last_event_at = 0;
        logged_bytes = ledger.need_bytes;
        ledger.mark_bytes = claimed_bytes = growth_location.number = readings_left = 0;
        explained_up_to_bytes = explaining_location.number = allocations_left = 0;
        allocating_state = NULL;
        is_growing = false;
        snapshot_begin();
    }
    events_credit_bytes = MOVING_CREDIT_BYTES;
}

void events_forget(void) {
    events_credit_bytes = UNLIMITED;
    pipe_path[0] = '\0';
    buffer_bytes = last_event_at = 0;
}

PyObject *events_end_step(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    ledger_lock();
    ledger_measure();
    location.number = location.file[0] = location.library_file[0] = 0;
    if (is_wanted()) log_event('e', 0, 0);
    ledger_unlock();
    Py_RETURN_NONE;
}

PyObject *events_take(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    /* The result is made first, since making it may add an event. */
    ledger_lock();
    size_t headroom_bytes = buffer_bytes ? MIN(buffer_bytes + 2 * PIPE_BUF, sizeof buffer) : 0;
    ledger_unlock();
    PyObject *events = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)headroom_bytes);
    if (!events || !headroom_bytes) return events;
    ledger_lock();
    size_t taken_bytes = buffer_bytes <= headroom_bytes ? buffer_bytes : 0;
    memcpy(PyBytes_AS_STRING(events), buffer, taken_bytes);
    if (taken_bytes) buffer_bytes = last_event_at = 0;
    ledger_unlock();
    return _PyBytes_Resize(&events, (Py_ssize_t)taken_bytes) ? NULL : events;
}

PyObject *events_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    if (strlen(path) >= sizeof pipe_path) Py_RETURN_NONE;
    ledger_lock();
    ledger_measure();
    events_begin();
    strcpy(pipe_path, path);
    streaming_state = PyThreadState_Get();
    events_emit('s', "");
    ledger_unlock();
    Py_RETURN_NONE;
}

PyObject *events_set_origins(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    Py_ssize_t size_bytes;
    if (!PyArg_ParseTuple(arguments, "y#", &text, &size_bytes)) return NULL;
    ledger_lock();
    stack_set_origins(text, (size_t)size_bytes);
    ledger_unlock();
    Py_RETURN_NONE;
}
