/* Swap for one process, without root: memory is written to a file, and the file is mapped in its
 * place.
 *
 * Near the budget a monitor thread pauses all other threads, writes some of their memory to an
 * unlinked file, maps that over the same addresses, and drops it from the page cache. The kernel
 * reads a page back when it is next touched, also by native code or a system call.
 *
 * The mapping is private, which leaves the hard cases to the kernel. A write goes to a fresh copy
 * of the page, so a fork does not share it, and a full disk can fail only our own write, before
 * anything is mapped. A page that was written to is simply spilled again.
 *
 * What such a mapping does not do as anonymous memory does is to read as zeros after MADV_DONTNEED,
 * and to grow by mremap. So libc's memory calls are replaced (memory_calls.c), and only memory
 * whose allocator is known to use those calls is moved (owners.c).
 *
 * Designs that fail: giving only new memory from a file leaves the old in RAM, and no room to work
 * in. A shared mapping is shared with every fork, and a full disk kills with SIGBUS. userfaultfd
 * and ptrace are forbidden in many containers and clusters.
 *
 * The library is not linked with Python, so that it can be preloaded into any program. The monitor
 * is no pthread, and works while other threads hold malloc's locks: code that it runs makes raw
 * system calls, and uses of libc only what needs neither a lock nor thread-local storage.
 */
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "interface.h"
#include "linux_numbers.h"

#define EXPORTED __attribute__((visibility("default")))
#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define MS ((int64_t)1000000) /* in nanoseconds */
#define SECOND (1000 * MS)
#define MIN(a, b) lesser((int64_t)(a), (int64_t)(b))
#define MAX(a, b) greater((int64_t)(a), (int64_t)(b))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define ROUND_DOWN(value, step) ((value) / (step) * (step))
#define ROUND_UP(value, step) ROUND_DOWN((value) + (step) - 1, step)

/* The one that glibc sends to all threads for setuid, and so lets no thread block. */
#define PAUSE_SIGNAL 33
#define SIGNAL_BIT(number) ((uint64_t)1 << ((number) - 1))

/* Memory is examined and moved in aligned pieces of at most this size, that of a huge page. */
#define PIECE_BYTES (2 * MIB)
#define PYTHON_POOL_BYTES (16 * KIB)
#define MOST_PIECE_PAGES (PIECE_BYTES / 4096)

typedef int64_t Address;

/* Where new mappings are asked for: far from the heap, the libraries and other allocators. */
#define RISING_FROM ((Address)1 << 45)
#define RISING_END (2 * RISING_FROM)

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

/* Returns a negated errno on failure. */
static inline long raw_call(long number, long a, long b, long c, long d, long e, long f) {
#ifdef __x86_64__
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#endif
}
#define PADDED_CALL(number, a, b, c, d, e, f, ...)                                                \
    raw_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(name, ...) PADDED_CALL(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline bool is_error(long result) { return result < 0 && result > -4096; }

/* As libc returns a result. Not for the monitor, which has no errno. */
static inline long with_errno(long result) {
    if (!is_error(result)) return result;
    errno = (int)-result;
    return -1;
}

/* system.c */
extern int64_t page_bytes;
int64_t now_ns(void);
void wait_while(atomic_int *word, int value, int64_t timeout_ns);
void wake_all(atomic_int *word);
void sleep_ns(int64_t duration_ns);
uint64_t set_signal_mask(uint64_t mask);
int64_t parse_number(const char **text, int base);
const char *numbered_path(char path[64], const char *before, int64_t number, const char *after);
const char *read_text(const char *path, char *text, int size_bytes);
int64_t field_bytes(const char *text, const char *name);
int moved_high(int descriptor);

typedef struct {
    int64_t resident_bytes; /* 0 for a process that has ended, and -1 if it cannot be read now */
    bool is_waiting_for_disk;
} Status;

Status status_of(int pid);

/* lock.c. It covers `owned`, `spilled`, the files, and every change to the process's mappings. */
extern int own_pid, forking_count;
bool lock_init(void);
uint64_t lock(void);
void unlock(uint64_t signal_mask);

/* ranges.c: sets of addresses, in order. */
typedef struct {
    Address start, end;
    int64_t offset; /* of `start` in the file */
    int file;       /* 0 in a set that has no files */
} Range;

typedef struct {
    Range *items;
    int count;
    _Atomic int64_t total_bytes;
} Ranges;

extern Ranges owned, spilled;
bool ranges_init(void);
bool ranges_have_room(const Ranges *set);
bool ranges_next(const Ranges *set, Address start, Address end, Range *found);
void ranges_add(Ranges *set, Range range);
void ranges_remove(Ranges *set, Address start, Address end);

/* mappings.c */
typedef struct {
    Range range; /* its file is 0 for anonymous memory */
    bool is_heap, is_unreserved, must_stay;
} Mapping;

typedef struct {
    Mapping *items; /* the private, writable ones that are anonymous or ours */
    int count;
    bool has_room; /* for more, under vm.max_map_count */
    bool has_nvidia;
    bool has_unknown_writer; /* asynchronous I/O or another device, which no pause would stop */
} Mappings;

#define PAGE_IS_PRESENT(entry) ((entry) >> 62) /* in RAM, or in the kernel's swap */
#define PAGE_IS_OF_FILE(entry) ((entry) >> 61 & 1)
#define PAGE_IS_EXCLUSIVE(entry) ((entry) >> 56 & 1)

extern Mappings mappings;
bool mappings_read(bool with_flags);
int pagemap_open(void);
bool pagemap_read(int pagemap, Address start, Address end, uint64_t entries[MOST_PIECE_PAGES]);

/* owners.c */
void owners_claim(Address start, Address end);
void owners_survey(int pagemap);

/* pins.c */
bool pins_disown(int pagemap);

/* files.c */
typedef struct {
    int64_t all_bytes;
    int64_t inherited_bytes; /* the part in files of the parent's, or -1 if it maps none */
} Cached;

extern atomic_bool files_have_freed; /* something that is not given back yet */
int64_t files_free_disk_bytes(const char *folders);
int files_open(const char *folders);
int files_with_inode(uint64_t inode);
bool files_may_overwrite(Range range);
int64_t files_extend(int file, int64_t size_bytes);
long files_write(int file, const void *source, int64_t size_bytes, int64_t offset);
long files_begin_batch(int file);
long files_end_batch(Range range);
long files_map(Range range);
void files_release(Address start, Address end);
bool files_can_return_space(void);
void files_return_space(void);
void files_drop_cache(const Range *range);
Cached files_cached(void);
int64_t files_disk_bytes(void);
void files_before_fork(void);
void files_after_fork(void);
void files_inherit(bool is_table_whole);

/* pause.c */
bool pause_threads(void);
void resume_threads(void);
bool is_any_thread_busy(void);
bool paused_within(Address start, Address end);
bool paused_stack_near(Address start, Address end);
long call_unpaused(long number, long a, long b, long c, long d);

/* interrupted.c */
typedef struct {
    long number; /* -1 if the thread was in no system call */
    long arguments[6];
    Address stack_pointer, next_instruction;
} BlockedCall;

BlockedCall blocked_call_of(int thread_id);
Address instruction_of(const void *context);
typedef enum { NO_HANDLER_RAN, RESTARTING_HANDLER_RAN, INTERRUPTING_HANDLER_RAN } HandlerRan;

/* Sets the flag if it was a pause, and no other signal, that ended the call. */
long call_noting_pause(long a, long b, long c, long d, bool *was_paused, long number);
void continue_call(const BlockedCall *call, void *context, HandlerRan ran);

/* redirect.c */
typedef struct {
    const char *name;
    void *replacement;
    bool changes_mappings;
} Redirect;

extern const Redirect memory_redirects[], file_redirects[]; /* each ends with an empty one */
const char *redirect_libc(void);
bool redirects_are_in(void);
bool redirects_are_intact(void);

/* evict.c */
typedef struct {
    int64_t freed_bytes, written_bytes;
    SpillFailure obstacle;
    int error;
} Eviction;

Eviction evict(int64_t wanted_bytes, const char *folders);

typedef struct {
    int64_t dirty_bytes; /* written to since, and so in RAM as well as on disk */
    bool is_scattered;   /* most of what was touched lies in pieces that were not touched whole */
} Touched;

void spilled_pages_review_read_ahead(void);
Touched spilled_pages_touched(int64_t resident_bytes);

/* budget.c */
typedef struct {
    atomic_int pid; /* 0 while the entry is free */
    _Atomic int64_t resident_bytes, discount_bytes, cached_bytes, disk_bytes, disk_only_bytes;
    _Atomic int64_t inherited_cached_bytes; /* as in `Cached` */
    atomic_bool is_exhausted; /* it is paused, with nothing left to evict */
} Member;

/* In memory that all its processes share. */
struct SpillBudget {
    char folders[4096];
    int owner_pid, descriptor;
    _Atomic int64_t threshold_bytes, containment_bytes, limit_bytes, outside_bytes;
    _Atomic int64_t peak_disk_bytes, peak_need_bytes;
    _Atomic int64_t written_bytes, read_bytes, lost_ns, lost_until_ns, failed_at_ns;
    atomic_int failure, error, member_end;
    Member members[1024];
};

typedef struct {
    SpillBudget *budget;
    Member *member; /* NULL until the monitor has run */
} Membership;

extern Membership memberships[];
extern atomic_int membership_count;
Member *budget_enrol(SpillBudget *budget);
int64_t budget_used_bytes(SpillBudget *budget);
void budget_recheck_members(SpillBudget *budget);
bool budget_is_exhausted(SpillBudget *budget);
void budget_note_lost(SpillBudget *budget, int64_t duration_ns);
void budget_fail(SpillBudget *budget, SpillFailure failure, int error);

/* monitor.c */
bool monitor_has_threshold(void);
bool monitor_has_cap(void);
bool monitor_has_much_on_disk(void);
void monitor_note_growth(int64_t size_bytes);
bool monitor_start(void);
void monitor_wake(void);
void monitor_make_room_for_fork(void);
void monitor_forget(void);
void monitor_restart_in_child(void);

/* python_gc.c */
void python_gc_init(void);
void python_gc_note_spill(void);

/* thrashing.c */
bool is_thrashing(int64_t read_back_bytes, int64_t disk_bytes, bool is_scattered);
void thrashing_forget(void);
