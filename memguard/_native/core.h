/* What the parts of the C core share. Budgets, verdicts and messages are Python's business. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define UNLIMITED ((int64_t)1 << 61)
#define LARGE_FROM_BYTES (256 * KIB)
#define TRACKED_FROM_BYTES (2 * MIB) /* these count before they are touched */
#define BLOCK_FROM_BYTES (4 * MIB) /* each of these gets events of its own */
#define PID_COUNT 256
#define PATH_BYTES 1024
#define TIME_OVER_COST 60 /* events may take one part in this many of the time; so may snapshots */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* What is asked for. The bits are in the order of KINDS in _guard/callers.py. */
typedef enum {
    KIND_COUNTED = 0, /* never refused */
    KIND_OBJECT = 1 << 0,
    KIND_RESIZE = 1 << 1,
    KIND_ARENA = 1 << 2,
    KIND_ARRAY = 1 << 3,
    KIND_TENSOR = 1 << 4,
    KIND_PARSER = 1 << 5,
    KIND_POOL = 1 << 6,
    KIND_SMALL_OBJECT = 1 << 7,
    KIND_CALLBACK = 1 << 8, /* no allocation: an exception from Python code that it has called */
} Kind;

/* The native frame at which a block's own calls end. What lies beyond it called the block. */
typedef struct {
    uintptr_t instruction, frame;
} Boundary;

/* The core's view of one guard. Its fields are read and written with the ledger locked. */
typedef struct Scope {
    PyObject_HEAD
    struct Scope *outer, *inner; /* in the order of opening */
    unsigned generation;        /* the ledger's while it is open, else 0 */
    bool is_gated;              /* allocations of its thread may be refused */
    bool is_stopping;           /* it raises, rather than warns */
    bool is_spilling;           /* it, or a guard inside it, has asked to spill */
    bool spills_in_emergency;          /* at the system's limit: see spilling.c */
    bool has_reserved;          /* so it spills at its budget */
    bool was_over;              /* at the watchdog's last reading */
    bool has_warned;        /* of the notice on stderr; also set once it has raised */
    pthread_t thread;
    PyThreadState *state;              /* its thread's; a guard is closed when that ends */
    Py_tracefunc *chained_tracer;      /* its thread's tracer_chained */
    int shield_depth;                  /* its thread's gate_shield_depth in the block */
    const char *task_start, *task_end; /* the coroutine of the asyncio task that entered */
    Boundary boundary;
    int64_t threshold_bytes, margin_bytes;
    int64_t own_peak_bytes;         /* of this process alone, since Python last asked */
    int64_t own_at_threshold_bytes; /* this process's share when that was crossed */
    int64_t alerted_at_bytes;       /* the usage at an unanswered alert, or 0 */
    int64_t asked_bytes;            /* by its thread, since that alert */
    int other_tasks_alert_count;    /* since its last answer */
    int64_t refused_bytes, used_at_refusal_bytes, refusal_count;
    void *connection;                     /* DuckDB's, while its thread works on a query */
    bool is_cancel_wanted, has_cancelled; /* of that query */
} Scope;

typedef struct {
    Scope *innermost;
    unsigned generation; /* a fork starts a new one */
    int64_t own_bytes;
    int64_t measured_at_ns;
    int64_t need_bytes;             /* own_bytes, and what this process has spilled */
    int64_t free_disk_bytes;        /* for spilling; 0 unless that is asked for, and works */
    int64_t others_bytes;           /* descendants, less the pages shared with them */
    int64_t system_threshold_bytes; /* where the machine or cgroup is about to run out */
    int64_t fatal_bytes;            /* where the kernel must kill */
    int64_t claimed_bytes;          /* own_bytes, if the last allocation is touched in full */
    int64_t mark_bytes;             /* what the high-water mark has shown since the last event */
    int64_t alarm_bytes;            /* where the poller is to be woken, once */
    int64_t lowest_bytes;           /* the lowest threshold of any kind, soft ones too */
    bool awaits_child;              /* the poller is to be woken too when a child appears */
    bool is_sandboxed;              /* see sandbox.c */
    int pids[PID_COUNT], pid_count; /* the descendants; the count is 0 if they do not all fit */
} Ledger;

#define EACH_SCOPE(scope) (Scope *scope = ledger.innermost; scope; scope = scope->outer)

/* ledger.c */
extern Ledger ledger;
void ledger_lock(void);
void ledger_unlock(void);
void ledger_forget(void);
int64_t ledger_measure(void);
void ledger_recheck_others(void);
int64_t field_bytes(const char *status, const char *name);
int64_t scope_threshold(const Scope *scope);

/* sandbox.c */
int64_t sandbox_usage_bytes(const char *status, bool (*is_decisive)(int64_t), int64_t *peak_bytes);
void sandbox_forget_count(void);

/* scope.c */
extern PyTypeObject ScopeType;

/* untouched.c */
void untouched_add(void *block, size_t size_bytes);
void untouched_remove(void *block);
void untouched_clear(void);
int64_t absent_bytes(const char *block, size_t size_bytes);
int64_t untouched_bytes(int64_t spare_bytes);
int64_t untouched_reserved_bytes(void);
void untouched_drop_reserved(void);

/* spilling.c */
void spilling_init(void);
void spilling_forget(void);
void spilling_update(void);
bool spilling_start(void);
bool spilling_cover(int64_t size_bytes);
int64_t spilling_disk_only_bytes(void);
PyObject *spilling_allow(PyObject *module, PyObject *arguments);
PyObject *spilling_use(PyObject *module, PyObject *none);
PyObject *spilling_is_in_use(PyObject *module, PyObject *none);
PyObject *spilling_own_disk_bytes(PyObject *module, PyObject *none);
PyObject *spilling_know_allocator(PyObject *module, PyObject *arguments);

/* forks.c */
void forks_inherit(void);
bool forks_is_counted(void);
bool forks_must_wait(void);
int64_t forks_await_headroom(int64_t own_bytes);
PyObject *forks_growth(PyObject *module, PyObject *none);
PyObject *forks_allow(PyObject *module, PyObject *size);

/* watchdog.c */
int watchdog_start(void);
void watchdog_stop(void);
void watchdog_forget(void);
void watchdog_record_to(int descriptor, int used_offset, int location_offset, int location_width);
void watchdog_wake(void);
void poller_wake(void);
unsigned poller_wait(unsigned wakeup_count, double timeout_s);

/* callers.c */
typedef struct {
    unsigned kinds;      /* those that every caller survives */
    bool checks_signals; /* the innermost unlisted caller looks for Ctrl-C itself */
    uintptr_t path;      /* a hash of all the places that the stack returns to */
    uintptr_t origin;    /* a hash of the two functions nearest to the allocator */
} Callers;

typedef struct {
    int depth;
    uint64_t outside_python; /* a bit for each call that is not in the interpreter */
    uintptr_t hashes[36]; /* of the places that the first one, two, three... calls return to */
} CallPath;

void callers_init(void);
bool callers_list(const char *files, unsigned kinds);
bool callers_exempt(uintptr_t function);
bool callers_add_array_origin(uintptr_t origin);
bool callers_make_an_array(Callers callers);
Boundary callers_boundary(void);
Callers callers_within(const Boundary *boundary, Kind wanted);
bool callers_drop_errors(const Boundary *boundary);
uintptr_t callers_callee(uintptr_t caller, uintptr_t relay);
CallPath callers_path(uintptr_t relay);

/* reservations.c */
bool reservations_add(const CallPath *path, bool is_users_only);
bool is_reservation(void);

/* stack.c */
typedef struct {
    int number;
    char file[PATH_BYTES];
    char library_file[PATH_BYTES]; /* of the installed library that the line has called, if any */
    int library_file_count;        /* the files that the call has gone through */
} Location;

extern const bool stack_is_readable;
void stack_set_origins(const char *text, size_t size_bytes);
void stack_find(const PyThreadState *state, Location *location);
bool stack_is_in_unsafe_append(void);
PyObject *frame_locals(PyObject *module, PyObject *frame);
PyObject *call_from(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *names);

/* events.c */
typedef struct {
    int64_t left_ns, at_ns;
} Allowance;

extern _Atomic int64_t events_credit_bytes;
int64_t clock_ns(clockid_t clock);
bool allowance_is_left(Allowance *share, int64_t burst_ns);
bool events_are_streamed(void);
const Location *events_growth_location(void);
void events_begin(void);
void events_forget(void);
void events_emit(char kind, const char *details);
void events_on_allocation(int64_t size_bytes, Kind kind);
void events_on_grant(void *block, size_t size_bytes);
void events_on_free(void *block);
double events_poll(void);
PyObject *events_end_step(PyObject *module, PyObject *none);
PyObject *events_take(PyObject *module, PyObject *none);
PyObject *events_stream(PyObject *module, PyObject *arguments);
PyObject *events_set_origins(PyObject *module, PyObject *arguments);

/* snapshots.c */
void snapshot_begin(void);
void snapshot_repeat(void);
bool snapshot_is_due(int64_t coming_bytes);
void snapshot_queue(void);
PyObject *snapshot_with(PyObject *module, PyObject *function);
PyObject *snapshot_now(PyObject *module, PyObject *frame);

/* gate.c */
extern _Atomic int64_t gate_credit_bytes;
extern _Thread_local int gate_shield_depth, gate_hook_depth;
extern void (*gate_trim_pool)(void);
void gate_init(void);
bool gate_decide(int64_t cost_bytes, Kind kind);
void gate_note_pool_client(void);
void gate_forget_pool_client(void);
bool gate_is_stopping_this_thread(void);
int64_t gate_realloc_cost(void *block, size_t size_bytes);
Scope *gate_callers_scope(Kind kind);
bool gate_callers_survive(const Scope *scope, Kind kind);

/* Races on the credits only lose a little counting, so it takes no locked instruction. */
static inline bool gate_admits(size_t size_bytes, Kind kind) {
    int64_t cost_bytes = (int64_t)MIN(size_bytes, (size_t)UNLIMITED);
    int64_t left = atomic_load_explicit(&events_credit_bytes, memory_order_relaxed) - cost_bytes;
    if (left < 0) events_on_allocation(cost_bytes, kind);
    else atomic_store_explicit(&events_credit_bytes, left, memory_order_relaxed);
    left = atomic_load_explicit(&gate_credit_bytes, memory_order_relaxed) - cost_bytes;
    if (left < 0) return gate_decide(cost_bytes, kind);
    atomic_store_explicit(&gate_credit_bytes, left, memory_order_relaxed);
    return true;
}

/* calibration.c */
extern bool (*_Atomic gate_override)(Kind kind);
PyObject *refuse_nth(PyObject *module, PyObject *number);
PyObject *learn_array_maker(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *learn_reservation(PyObject *module, PyObject *arguments);
PyObject *exempt_method(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* alert.c */
PyObject *call_untraced(PyObject *function, PyObject *frame);
PyObject *alert_listen(PyObject *module, PyObject *function);
bool alert_main_thread(void);

/* tracer.c */
extern _Thread_local Py_tracefunc tracer_chained;
void tracer_start(Scope *scope);
void tracer_note_refusal(Scope *scope);
void tracer_recount_refusals(void);
PyObject *trace_with(PyObject *module, PyObject *function);
PyObject *tracer_has_refused(PyObject *module, PyObject *none);
PyObject *call_if_refused(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* block.c */
PyObject *call_shielded(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *call_catching(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *call_after(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *close_block(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *leave_block(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* lines.c and words.c */
PyObject *summarize_bytes(PyObject *module, PyObject *arguments);
PyObject *summarize_range(PyObject *module, PyObject *arguments);
PyObject *hash_words(PyObject *module, PyObject *arguments);

/* patch.c. `library` is a shell pattern for the path of a loaded library. */
typedef struct {
    void **address;
    bool is_read_only;
} Site;

int find_sites(const char *library, const char *symbol, Site *sites, int capacity);
Site site_at(void **address);
bool site_hook(Site site, void *hook, void **next);
bool site_unhook(Site site, void *hook, void *next);
bool write_sites(const Site *sites, int count, void *expected, void *value);
void *library_symbol(const char *library, const char *symbol);

/* hook_*.c: each takes whether to be on, may be called again, and returns whether it is on. */
bool hook_python(bool on);
bool python_objects_are_gated(void);
bool hook_numpy(bool on, void *handler);
bool hook_torch(bool on);
bool hook_pandas_parser(bool on);
bool hook_arrow(bool on);
bool hook_tensorflow(bool on);
bool tensorflow_is_known(void);
int64_t arrow_last_allocation(void);
void arrow_set_floor(int64_t floor_bytes);
bool arrow_cancel(int signal_number);
bool hook_duckdb(bool on);
PyObject *cancel_duckdb(PyObject *module, PyObject *arguments);
bool hook_polars(bool on);
PyObject *know_polars(PyObject *module, PyObject *arguments);
PyObject *park_at_polars(PyObject *module, PyObject *arguments);
PyObject *cancel_polars(PyObject *module, PyObject *arguments);
