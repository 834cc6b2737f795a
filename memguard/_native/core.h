/* What the parts of the C core share. Budgets, messages and delivery are Python's business. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define NO_LINE ((int64_t)1 << 61)
#define SLOT_COUNT 256
#define PID_COUNT 256
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* One open guard. Slots are read and written with the ledger locked. */
typedef struct {
    bool is_open;
    bool is_gated;   /* requests of its thread may be refused */
    bool is_stopping; /* it raises, rather than warns */
    bool was_crossed, was_told;
    uint64_t serial; /* higher is further in */
    pthread_t thread;
    PyThreadState *thread_state;
    const char *task_start, *task_end; /* the coroutine of the asyncio task that entered */
    int64_t line_bytes, margin_bytes, peak_bytes;
    int64_t own_at_line_bytes, slack_bytes;
    int64_t refused_bytes, used_at_refusal_bytes;
} Slot;

typedef struct {
    Slot slots[SLOT_COUNT];
    int slot_end;
    int64_t own_bytes;
    int64_t others_bytes;      /* descendants, less the pages shared with them */
    int64_t system_line_bytes; /* where the machine or cgroup runs out */
    int64_t claimed_bytes;     /* the use if the last large request is touched in full */
    int pids[PID_COUNT], pid_count; /* the descendants; the count is 0 if they do not all fit */
} Ledger;

/* ledger.c */
extern Ledger ledger;
void ledger_lock(void);
void ledger_unlock(void);
void ledger_reset(void);
int64_t ledger_measure(void);
void ledger_recheck_others(void);
int64_t slot_line(const Slot *slot);
void untouched_add(void *block, size_t size_bytes);
void untouched_remove(void *block);
void untouched_clear(void);
int64_t untouched_bytes(int64_t spare_bytes);

/* watchdog.c */
int watchdog_start(void);
void watchdog_stop(void);
void watchdog_forget(void);
void watchdog_nudge(void);
void watchdog_record_to(int descriptor, int offset);
void supervisor_wake(void);
void supervisor_wait(double timeout_s);

/* gate.c */
typedef enum {
    REQUEST_BLOCK,      /* refused where it would cross the line */
    REQUEST_ARENA,      /* room for many small objects */
    REQUEST_FOR_POOL,   /* a block that a library's own thread may ask for, on a guard's behalf */
    REQUEST_UNREFUSABLE /* only counted */
} RequestKind;

extern _Atomic int64_t gate_credit_bytes;
extern _Thread_local int gate_shield_depth;
extern void (*gate_trim_pool)(void);
extern pthread_t gate_pool_client;
bool gate_decide(int64_t cost_bytes, RequestKind kind);
bool gate_refuses_small_object(int64_t cost_bytes);
bool gate_is_stopping_this_thread(void);
int64_t gate_realloc_cost(void *block, size_t size_bytes);
void gate_init(void);

/* Races on the credit only lose a little counting, so it takes no locked instruction. */
static inline bool gate_admits(size_t size_bytes, RequestKind kind) {
    int64_t cost_bytes = (int64_t)MIN(size_bytes, (size_t)NO_LINE);
    int64_t left = atomic_load_explicit(&gate_credit_bytes, memory_order_relaxed) - cost_bytes;
    if (left < 0) return gate_decide(cost_bytes, kind);
    atomic_store_explicit(&gate_credit_bytes, left, memory_order_relaxed);
    return true;
}

/* lines.c */
PyObject *summarize_chunk(PyObject *module, PyObject *arguments);

/* patch.c */
typedef struct {
    void **address;
    bool is_read_only;
} Site;

int find_sites(const char *library, const char *symbol, Site *sites, int capacity);
Site site_at(void **address);
bool site_hook(Site site, void *hook, void **original);
void site_unhook(Site site, void *hook, void *original);
bool write_sites(const Site *sites, int count, void *expected, void *value);
void *library_symbol(const char *library, const char *symbol);

/* hook_*.c: each takes whether to be on, may be called again, and returns whether it is on. */
extern size_t python_header_bytes;
bool hook_python(bool on);
bool hook_numpy(bool on, void *handler);
bool hook_torch(bool on);
bool hook_pandas_parser(bool on);
bool hook_arrow(bool on);
bool hook_tensorflow(bool on);
bool tensorflow_is_known(void);
int64_t arrow_last_request(void);
void arrow_set_floor(int64_t floor_bytes);
bool arrow_handles_sigint(void);
