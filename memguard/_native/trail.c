/* The trail: a note of the use, and of the user's line, at each step by which the use changes.
 *
 * The hooks make one every few MiB that are asked for, and before a large block is freed, which
 * marks exactly where one line's growth ends. The watchdog makes the rest, so that memory from any
 * allocator is seen. A note holds the whole use, not a change, so one that is dropped only blurs
 * the picture. Nothing here allocates or decides: _profile/line_bytes.py works out who holds what.
 *
 * Notes wait in a buffer while a guard is open, and go to a pipe while `memguard run` follows the
 * process, where they outlive a kill. _profile/events.py has their format.
 */
#include "core.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOTED_CHANGE_BYTES (512 * KIB)
#define MOVING_CREDIT_BYTES (2 * MIB)
#define CLOSE_CREDIT_BYTES (256 * KIB)
#define STEADY_CREDIT_BYTES (8 * MIB)
#define STEP_FROM_BYTES (16 * KIB) /* a smaller request may be any temporary of the loop */
#define REUSE_FROM_BYTES (64 * KIB)
#define ALWAYS_NOTED_BYTES (32 * MIB)
#define BLOCK_COUNT 1021
#define NOTES_BURST_NS 10000000
#define LONGEST_NOTE_NS 200000 /* more than that is a wait for a core */
#define FRUITLESS_COST_FACTOR 5 /* so a loop of temporaries gets a fifth of the allowance */
#define READINGS_AFTER_RISE 50
#define REQUESTS_AFTER_RISE 16
#define REQUESTS_AFTER_SLEEP 64
#define QUICKEST_POLL_S 0.002
#define BUSY_POLL_S 0.01
#define IDLE_POLL_S 0.15 /* waking costs more than reading */

_Atomic int64_t trail_credit_bytes = UNLIMITED;

/* Large blocks whose freeing the hooks will see, each with the line that asked for it. */
static struct {
    _Atomic(void *) start;
    int64_t size_bytes;
    unsigned place_id;
} blocks[BLOCK_COUNT];
static _Thread_local int64_t asked_bytes;
static _Thread_local unsigned asked_place_id;

/* The rest is used with the ledger locked. */
static char buffer[256 * KIB], pipe_path[PATH_BYTES];
static size_t buffer_bytes, last_note_at;
static Place place, growth_place, explaining_place;
static int64_t explained_up_to_bytes; /* the use that the requests from there can explain */
static pid_t explaining_home_id;      /* their thread, if it is the home thread */
static int64_t noted_bytes;         /* the use at the last note */
static int64_t claimed_bytes;       /* the same, with that note's request if it was a large one */
static bool is_growing;             /* the last note was of a rise */
static bool is_dozing;              /* the watchdog is in one of its long sleeps */
static bool has_freed;              /* a followed block was freed since the last request */
static int readings_left;    /* after a rise, so many readings look for the end of its line */
static int requests_left; /* and so many requests are noted even with no change to be seen */
static int close_requests_left; /* after a rise that was seen in a sleep, so many get less credit */
static Allowance allowance;
static const PyThreadState *followed_state, *asker_state;
static clockid_t asker_clock;
static int64_t asker_cpu_ns;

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

bool trail_is_followed(void) { return pipe_path[0]; }
static bool is_wanted(void) { return ledger.innermost || trail_is_followed(); }
const Place *trail_growth_place(void) { return &growth_place; }

/* Call it locked. The pipe is opened anew each time, since a program may close what it finds. */
void trail_emit(char kind, const char *details) {
    static char note[PIPE_BUF];
    int length = snprintf(note, sizeof note, "%c\t%d\t%lld\t%lld\t%s\n", kind, getpid(),
                          (long long)clock_ns(CLOCK_MONOTONIC), (long long)ledger.need_bytes,
                          details);
    if (length >= (int)sizeof note) return;
    if (ledger.innermost && buffer_bytes + (size_t)length > sizeof buffer)
        buffer_bytes = last_note_at; /* a native call keeps the poller waiting */
    if (ledger.innermost && buffer_bytes + (size_t)length <= sizeof buffer) {
        memcpy(buffer + (last_note_at = buffer_bytes), note, (size_t)length);
        buffer_bytes += (size_t)length;
    }
    int descriptor = trail_is_followed() ? open(pipe_path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    if (descriptor < 0) return;
    while (write(descriptor, note, (size_t)length) < 0 && errno == EINTR) {}
    close(descriptor);
}

static unsigned id_of(const Place *found) {
    unsigned hash = (unsigned)found->number;
    for (const char *at = found->file; *at; at++) hash = hash * 16777619 + (unsigned char)*at;
    return hash;
}

static const PyThreadState *home_state(void) {
    return ledger.innermost ? ledger.innermost->state : followed_state;
}

/* The thread that last asked for memory, if it is still at work. Else the guard's, or the main. */
static void find_likely_place(void) {
    int64_t cpu_ns = asker_state ? clock_ns(asker_clock) : 0;
    stack_find(cpu_ns > asker_cpu_ns + LONGEST_NOTE_NS ? asker_state : NULL, &place);
    asker_cpu_ns = cpu_ns;
    if (!place.number) stack_find(home_state(), &place);
}

/* A pool's threads have moved on, or wait, by the time that the watchdog sees what they took. So
   as far as their requests explain the growth, it goes to the line of the last that was noted. The
   same holds for the home thread's small requests, if the watchdog finds it asleep. */
static void count_request(int64_t size_bytes, bool is_noted) {
    const PyThreadState *state = PyGILState_GetThisThreadState();
    bool is_home = state == home_state();
    if (!state || (is_home && size_bytes >= BLOCK_FROM_BYTES)) {
        explained_up_to_bytes = explaining_place.number = 0;
        return;
    }
    if (is_noted) explaining_place = place;
    explaining_home_id = is_home ? (pid_t)syscall(SYS_gettid) : 0;
    int64_t earlier_bytes = is_home ? 0 : MAX(explained_up_to_bytes - ledger.need_bytes, 0);
    int64_t unseen_bytes = is_home && !is_noted ? STEADY_CREDIT_BYTES : MOVING_CREDIT_BYTES;
    explained_up_to_bytes =
        ledger.need_bytes + MIN(earlier_bytes, ALWAYS_NOTED_BYTES) + size_bytes + unseen_bytes;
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
    if (!explaining_place.number || ledger.need_bytes > explained_up_to_bytes) return false;
    if (!explaining_home_id) return true;
    if (!is_asleep(explaining_home_id)) return false;
    /* A loop that sleeps can afford a note on each request, and on a busy machine it needs that:
       a thread that waits for a core after its sleep looks as if it were at work. */
    close_requests_left = REQUESTS_AFTER_SLEEP;
    return true;
}

static void find_callers_place(void) {
    const PyThreadState *state = PyGILState_GetThisThreadState();
    stack_find(state, &place);
    if (!place.number) return find_likely_place();
    if (state == asker_state || pthread_getcpuclockid(pthread_self(), &asker_clock)) return;
    asker_state = state;
    asker_cpu_ns = 0;
}

static bool has_moved(void) { return llabs(ledger.need_bytes - noted_bytes) >= NOTED_CHANGE_BYTES; }

static void note(char kind, int64_t size_bytes, unsigned place_id) {
    static char details[3 * PATH_BYTES];
    /* The high-water mark counts mapped files too, so it needs a request or a rise to back it. */
    int64_t peak_bytes = is_growing ? ledger.mark_bytes : MIN(ledger.mark_bytes, claimed_bytes);
    snprintf(details, sizeof details, "%lld\t%lld\t%u\t%d\t%s\t%s", (long long)peak_bytes,
             (long long)size_bytes, place_id, place.number, place.file, place.library_file);
    trail_emit(kind, details);
    is_growing = ledger.need_bytes > noted_bytes + NOTED_CHANGE_BYTES / 2;
    if (is_growing) requests_left = REQUESTS_AFTER_RISE;
    if (place.number && (is_growing || kind == 'a' || kind == 'r')) {
        growth_place = place;
        readings_left = READINGS_AFTER_RISE;
    }
    claimed_bytes = kind == 'a' || kind == 'r' ? ledger.need_bytes + size_bytes : 0;
    noted_bytes = ledger.need_bytes;
    ledger.mark_bytes = 0;
}

/* Take the time since `allowance_is_left` off the allowance. */
static void charge(bool has_found_change) {
    int64_t spent_ns = MIN(clock_ns(CLOCK_MONOTONIC) - allowance.at_ns, LONGEST_NOTE_NS);
    allowance.left_ns -= spent_ns * (has_found_change ? 1 : FRUITLESS_COST_FACTOR);
}

void trail_note_request(int64_t size_bytes, Kind kind) {
    if (gate_hook_depth) return;
    int saved_errno = errno;
    bool is_large = size_bytes >= BLOCK_FROM_BYTES, should_wake = false, is_survey_due = false;
    bool is_noted = false;
    ledger_lock();
    trail_credit_bytes = is_wanted() ? STEADY_CREDIT_BYTES : UNLIMITED;
    bool is_affordable = allowance_is_left(&allowance, NOTES_BURST_NS);
    if (is_wanted() && (is_affordable || size_bytes >= ALWAYS_NOTED_BYTES)) {
        ledger_measure();
        /* The watchdog may have noted the growth already, so has_moved() alone would miss it. */
        bool is_after_rise = requests_left > 0, is_changing = has_moved() || is_after_rise;
        requests_left -= is_after_rise;
        if (is_changing) trail_credit_bytes = MOVING_CREDIT_BYTES;
        if (is_changing && close_requests_left && close_requests_left--)
            trail_credit_bytes = CLOSE_CREDIT_BYTES;
        is_noted = is_large || has_moved() || (is_after_rise && size_bytes >= STEP_FROM_BYTES) ||
                   (has_freed && size_bytes >= REUSE_FROM_BYTES);
        if (is_noted) {
            find_callers_place();
            bool is_block = kind & (KIND_ARRAY | KIND_TENSOR | KIND_POOL);
            asked_bytes = is_large && is_block ? size_bytes : 0;
            note(asked_bytes ? 'a' : is_large ? 'r' : 'w', size_bytes,
                 asked_place_id = id_of(&place));
        }
        has_freed = false;
        should_wake = is_dozing && size_bytes >= ALWAYS_NOTED_BYTES;
        is_survey_due = survey_is_due(size_bytes);
        charge(is_changing);
    }
    count_request(size_bytes, is_noted);
    ledger_unlock();
    if (should_wake) watchdog_wake();
    if (is_survey_due) survey_queue();
    errno = saved_errno;
}

static size_t index_of(const void *block) { return ((uintptr_t)block >> 12) % BLOCK_COUNT; }

void trail_note_grant(void *block, size_t size_bytes) {
    if ((int64_t)size_bytes != asked_bytes) return;
    size_t index = index_of(block);
    ledger_lock();
    blocks[index].size_bytes = asked_bytes;
    blocks[index].place_id = asked_place_id;
    blocks[index].start = block;
    ledger_unlock();
    asked_bytes = 0;
}

void trail_note_free(void *block) {
    size_t index = index_of(block);
    if (!block || blocks[index].start != block) return;
    int saved_errno = errno;
    ledger_lock();
    if (atomic_compare_exchange_strong(&blocks[index].start, &block, NULL) && is_wanted()) {
        allowance_is_left(&allowance, NOTES_BURST_NS);
        ledger_measure();
        bool is_changing = has_moved() || requests_left > 0;
        find_callers_place();
        note('f', blocks[index].size_bytes, blocks[index].place_id);
        /* Its pages may stay resident and go to the next line that asks, with no growth to see. */
        has_freed = true;
        trail_credit_bytes = REUSE_FROM_BYTES - 1;
        charge(is_changing);
    }
    ledger_unlock();
    errno = saved_errno;
}

/* For the watchdog, locked and just after a reading. Returns how long the next one may wait. */
double trail_poll(void) {
    static int64_t polled_at_ns, cpu_at_poll_ns, polled_bytes;
    static double pause_s;
    int64_t now_ns = clock_ns(CLOCK_MONOTONIC), cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    bool is_busy = 10 * (cpu_ns - cpu_at_poll_ns) > now_ns - polled_at_ns || trail_is_followed();
    bool is_quick = llabs(ledger.need_bytes - polled_bytes) >= MOVING_CREDIT_BYTES;
    polled_at_ns = now_ns, cpu_at_poll_ns = cpu_ns, polled_bytes = ledger.need_bytes;
    /* After a rise, further notes tell that it has ended, and what its line held on being left. */
    if (is_wanted() && (has_moved() || is_growing || readings_left > 0)) {
        bool has_risen = has_moved() && ledger.need_bytes > noted_bytes;
        if (has_risen && is_rise_explained()) place = explaining_place;
        else find_likely_place();
        bool has_left = readings_left-- > 0 && id_of(&place) != id_of(&growth_place);
        if (has_moved() || is_growing || has_left) note('w', 0, 0);
        if (has_left && !is_growing) {
            readings_left = 0;
            survey_repeat();
        }
    }
    if (is_wanted() && survey_is_due(0)) trail_credit_bytes = 0;
    pause_s = is_quick ? QUICKEST_POLL_S : MAX(1.3 * pause_s, QUICKEST_POLL_S);
    pause_s = MIN(pause_s, is_busy ? BUSY_POLL_S : IDLE_POLL_S);
    is_dozing = pause_s > BUSY_POLL_S;
    return pause_s;
}

/* Call it locked, before a guard's slot is linked in. */
void trail_begin(void) {
    if (!is_wanted()) {
        buffer_bytes = last_note_at = 0;
        noted_bytes = ledger.need_bytes;
        ledger.mark_bytes = claimed_bytes = growth_place.number = readings_left = 0;
        explained_up_to_bytes = explaining_place.number = requests_left = 0;
        asker_state = NULL;
        is_growing = false;
        survey_begin();
    }
    trail_credit_bytes = MOVING_CREDIT_BYTES;
}

void trail_forget(void) {
    trail_credit_bytes = UNLIMITED;
    pipe_path[0] = '\0';
    buffer_bytes = last_note_at = 0;
}

PyObject *trail_end_step(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    ledger_lock();
    ledger_measure();
    place.number = place.file[0] = place.library_file[0] = 0;
    if (is_wanted()) note('e', 0, 0);
    ledger_unlock();
    Py_RETURN_NONE;
}

PyObject *trail_take(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    /* The result is made first, since making it may add a note. */
    ledger_lock();
    size_t room_bytes = buffer_bytes ? MIN(buffer_bytes + 2 * PIPE_BUF, sizeof buffer) : 0;
    ledger_unlock();
    PyObject *notes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)room_bytes);
    if (!notes || !room_bytes) return notes;
    ledger_lock();
    size_t taken_bytes = buffer_bytes <= room_bytes ? buffer_bytes : 0;
    memcpy(PyBytes_AS_STRING(notes), buffer, taken_bytes);
    if (taken_bytes) buffer_bytes = last_note_at = 0;
    ledger_unlock();
    return _PyBytes_Resize(&notes, (Py_ssize_t)taken_bytes) ? NULL : notes;
}

PyObject *trail_follow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    if (strlen(path) >= sizeof pipe_path) Py_RETURN_NONE;
    ledger_lock();
    ledger_measure();
    trail_begin();
    strcpy(pipe_path, path);
    followed_state = PyThreadState_Get();
    trail_emit('s', "");
    ledger_unlock();
    Py_RETURN_NONE;
}

PyObject *trail_set_origins(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    Py_ssize_t size_bytes;
    if (!PyArg_ParseTuple(arguments, "y#", &text, &size_bytes)) return NULL;
    ledger_lock();
    stack_set_origins(text, (size_t)size_bytes);
    ledger_unlock();
    Py_RETURN_NONE;
}
