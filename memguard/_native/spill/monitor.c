/* The thread that watches a process's budgets, and decides when to spill and how much. */
#include "spill.h"

#include <sched.h>
#include <sys/resource.h>

#define STARTS_AFTER_BYTES (16 * MIB) /* shells and small tools get no thread */
#define FASTEST_GROWTH_BYTES_PER_MS (16 * MIB)
#define LONGEST_SLEEP_NS (100 * MS)
#define RETRY_AFTER_NS (100 * MS)
#define RECOUNT_AFTER_NS (10 * MS)
#define TRY_COUNT 5
#define OTHERS_PATIENCE_NS (2 * SECOND)
#define UNPAUSABLE_AFTER_COUNT 10
#define RELEASE_AFTER_THRASHING_NS (20 * SECOND)
#define LEAST_GAP_BYTES (4 * MIB)
#define GAP_BYTES (16 * MIB) /* what a process takes before the monitor wakes and pauses it */
#define LEAST_BATCH_BYTES (8 * MIB)
#define MOST_BATCH_BYTES (1024 * MIB)
#define BATCHES_IN_A_BUDGET 8
#define BATCHES_WHILE_PAGING 64
#define PAGING_FROM_SHARE 8 /* one page in this many that it gained cost a fault of its own */
#define READ_AROUND_BYTES (8 * KIB) /* a fault in a hole takes cache, and reads nothing */
#define TIME_OVER_COUNT_COST 50
#define MUCH_FROM_BYTES (256 * MIB) /* less is read back in a second or two */
#define STACK_BYTES (256 * KIB)

/* Spilling begins at `start`, goes down to `target`, and has failed at `most`. */
typedef struct {
    int64_t target_bytes, start_bytes, most_bytes;
} Levels;

static atomic_int bell, thread_id, is_fork_waiting;
static atomic_bool is_running;
static bool was_running; /* in the parent of a fork */
static int64_t grown_bytes, inherited_bytes;

/* The rest is the monitor's own. */
static struct {
    int64_t resident_bytes, cached_bytes, disk_bytes;
    int64_t read_bytes, fault_count, at_ns; /* the first two are since the process began */
} now;
static struct {
    int64_t resident_bytes, cached_bytes, read_bytes, fault_count, at_ns, cost_ns;
    Touched touched;
    int64_t inherited_cached_bytes;
} counted;
static int64_t dirty_again_bytes, read_back_bytes, waited_ns, retry_at_ns, retry_from_bytes;
static int unpaused_count;
static bool is_paging; /* it grows by faults on single pages: slowly, and each page counts */

#define EACH_MEMBERSHIP(each)                                                                     \
    (Membership *each = memberships; each < memberships + membership_count; each++)

bool monitor_has_threshold(void) {
    for EACH_MEMBERSHIP(each)
        if (each->budget->threshold_bytes < SPILL_UNLIMITED) return true;
    return false;
}

/* That, or emergency spilling. */
bool monitor_has_cap(void) {
    for EACH_MEMBERSHIP(each)
        if (each->budget->containment_bytes < SPILL_UNLIMITED) return true;
    return monitor_has_threshold();
}

bool monitor_has_much_on_disk(void) {
    return memguard_spill_disk_only_bytes() > MAX(now.resident_bytes / 4, MUCH_FROM_BYTES);
}

static Levels levels_of(const SpillBudget *budget) {
    int64_t threshold_bytes = budget->threshold_bytes, cap_bytes = budget->containment_bytes;
    if (MIN(threshold_bytes, cap_bytes) < SPILL_UNLIMITED || spilled.count)
        cap_bytes = MIN(cap_bytes, budget->limit_bytes);
    /* A call that thrashes and cannot be stopped gets what the machine has, so that it ends. */
    if (budget->failure == SPILL_THRASHING &&
        now.at_ns - budget->failed_at_ns > RELEASE_AFTER_THRASHING_NS)
        threshold_bytes = SPILL_UNLIMITED, cap_bytes = budget->limit_bytes;
    int64_t gap_bytes =
        budget->written_bytes && !is_paging ? MIN(GAP_BYTES, threshold_bytes / 8) : LEAST_GAP_BYTES;
    int64_t start_bytes = MIN(threshold_bytes - gap_bytes, cap_bytes);
    int64_t batch_count = is_paging ? BATCHES_WHILE_PAGING : BATCHES_IN_A_BUDGET;
    int64_t batch_bytes = MIN(MAX(start_bytes / batch_count, LEAST_BATCH_BYTES), MOST_BATCH_BYTES);
    return (Levels){start_bytes - batch_bytes, start_bytes, MIN(threshold_bytes, cap_bytes)};
}

EXPORTED int64_t memguard_spill_disk_only_bytes(void) {
    return MAX(MIN(now.disk_bytes, spilled.total_bytes) - dirty_again_bytes, 0);
}

/* Counting the cached pages is slow. In between, all that is read counts as of spill files. */
static void measure(void) {
    struct rusage usage = {0};
    SYS(getrusage, RUSAGE_SELF, &usage);
    Status status = status_of(own_pid);
    if (spilled.count && status.is_waiting_for_disk) waited_ns += now_ns() - now.at_ns;
    if (status.resident_bytes > 0) now.resident_bytes = status.resident_bytes;
    now.read_bytes = usage.ru_inblock * 512;
    now.fault_count = usage.ru_majflt;
    now.at_ns = now_ns();
    if (!spilled.count) {
        counted = (typeof(counted)){.read_bytes = now.read_bytes, .fault_count = now.fault_count,
                                    .inherited_cached_bytes = -1};
        now.disk_bytes = 0;
    }
    int64_t read_since_bytes = MAX(now.read_bytes - counted.read_bytes,
                                   (now.fault_count - counted.fault_count) * READ_AROUND_BYTES);
    int64_t grown_since_bytes = MAX(now.resident_bytes - counted.resident_bytes, 0);
    dirty_again_bytes = counted.touched.dirty_bytes + MIN(read_since_bytes, grown_since_bytes);
    now.cached_bytes = counted.cached_bytes + read_since_bytes;
    for EACH_MEMBERSHIP(each) {
        if (!each->member && (each->member = budget_enrol(each->budget)))
            each->member->discount_bytes = each->budget->owner_pid == own_pid ? 0 : inherited_bytes;
        if (!each->member) continue;
        each->member->resident_bytes = now.resident_bytes;
        each->member->cached_bytes = now.cached_bytes;
        each->member->inherited_cached_bytes = counted.inherited_cached_bytes;
        each->member->disk_bytes = now.disk_bytes;
        each->member->disk_only_bytes = memguard_spill_disk_only_bytes();
    }
}

/* Call it locked. The waits for the disk are shared out between spill files and all others. */
static void count_read_back(void) {
    measure();
    int64_t added_bytes = MAX(files_cached().all_bytes - counted.cached_bytes, 0);
    int64_t all_bytes = MAX(now.read_bytes - counted.read_bytes, 1);
    added_bytes = MIN(added_bytes, all_bytes);
    read_back_bytes += added_bytes;
    double spill_share = (double)added_bytes / (double)all_bytes;
    for EACH_MEMBERSHIP(each) {
        each->budget->read_bytes += added_bytes;
        budget_note_lost(each->budget, (int64_t)((double)waited_ns * spill_share));
    }
    waited_ns = 0;
}

/* Call it locked. */
static void count_pages(void) {
    files_return_space();
    now.disk_bytes = files_disk_bytes();
    measure();
    Cached cached = files_cached();
    counted = (typeof(counted)){now.resident_bytes,
                                cached.all_bytes,
                                now.read_bytes,
                                now.fault_count,
                                now.at_ns,
                                0,
                                spilled_pages_touched(now.resident_bytes),
                                cached.inherited_bytes};
    counted.cost_ns = now_ns() - now.at_ns;
    measure();
}

/* This process's part of the excess, by its part of the memory usage. */
static int64_t share_of_excess(const Membership *membership, int64_t used_bytes,
                               int64_t target_bytes) {
    const Member *self = membership->member;
    double own_bytes =
        (double)(MAX(self->resident_bytes - self->discount_bytes, 0) + self->cached_bytes);
    double members_bytes = (double)MAX(used_bytes - membership->budget->outside_bytes, 1);
    double share = own_bytes < members_bytes ? own_bytes / members_bytes : 1;
    return (int64_t)((double)(used_bytes - target_bytes) * share);
}

static Eviction evict_and_count(int64_t wanted_bytes, const char *folders) {
    Eviction eviction = evict(wanted_bytes, folders);
    if (eviction.written_bytes && monitor_has_cap()) python_gc_note_spill();
    files_drop_cache(NULL);
    count_pages();
    for EACH_MEMBERSHIP(each) each->budget->written_bytes += eviction.written_bytes;
    return eviction;
}

/* With nothing left to evict, the process stays paused while others still have something. */
static bool others_make_room(SpillBudget *budget, int64_t most_bytes) {
    for (int64_t lowest_bytes = SPILL_UNLIMITED, lowest_at_ns = 0;; sleep_ns(2 * MS)) {
        /* Cached pages stay while another process maps them, and it may have let go by now. */
        if (now.cached_bytes && now_ns() - counted.at_ns > counted.cost_ns + RECOUNT_AFTER_NS) {
            files_drop_cache(NULL);
            count_pages();
        }
        budget_recheck_members(budget);
        int64_t used_bytes = budget_used_bytes(budget);
        if (used_bytes < most_bytes) return true;
        if (used_bytes < lowest_bytes - MIB) lowest_bytes = used_bytes, lowest_at_ns = now_ns();
        bool is_stalled = now_ns() - lowest_at_ns > OTHERS_PATIENCE_NS;
        if (is_stalled || budget->failure || budget_is_exhausted(budget)) return false;
    }
}

/* False if it is worth another try. */
static bool spill_paused(const Membership *membership, bool is_last_try) {
    SpillBudget *budget = membership->budget;
    Levels levels = levels_of(budget);
    Eviction last = {.freed_bytes = SPILL_UNLIMITED};
    count_read_back();
    spilled_pages_review_read_ahead();
    files_drop_cache(NULL);
    count_pages();
    for (int64_t enough_bytes = (levels.target_bytes + levels.start_bytes) / 2;;) {
        budget_recheck_members(budget);
        int64_t used_bytes = budget_used_bytes(budget);
        if (used_bytes < levels.start_bytes && budget->failure) budget_fail(budget, SPILL_WORKS, 0);
        if (used_bytes < enough_bytes) return true;
        if (last.freed_bytes < MIB) break;
        int64_t share_bytes = share_of_excess(membership, used_bytes, levels.target_bytes);
        /* A small process would lose the pages that it works in. */
        if (share_bytes < PIECE_BYTES && used_bytes < levels.most_bytes) {
            retry_from_bytes = levels.most_bytes;
            retry_at_ns = now_ns() + RETRY_AFTER_NS;
            return true;
        }
        last = evict_and_count(MAX(share_bytes, PIECE_BYTES), budget->folders);
        enough_bytes = levels.start_bytes;
    }
    membership->member->is_exhausted = true;
    retry_from_bytes = levels.most_bytes;
    /* Alone and with no room to work in, it would only read the same pages back for ever. */
    int64_t bar_bytes = budget->member_end > 1 ? levels.most_bytes : levels.start_bytes;
    bool has_room = others_make_room(budget, bar_bytes);
    /* A process that is just starting or ending blurs the count, and holds on to shared pages. */
    bool is_settled = has_room || is_last_try || last.obstacle || budget->failure ||
                      (budget->member_end == 1 && !budget->outside_bytes);
    if (!has_room && is_settled) {
        budget_fail(budget, last.obstacle ? last.obstacle : SPILL_UNMOVABLE, last.error);
        retry_from_bytes = budget_used_bytes(budget) + GAP_BYTES;
    }
    membership->member->is_exhausted = false;
    retry_at_ns = now_ns() + RETRY_AFTER_NS;
    return is_settled;
}

static void spill_patiently(const Membership *membership) {
    for (int count = 1; !spill_paused(membership, count == TRY_COUNT); count++)
        sleep_ns(RETRY_AFTER_NS);
}

static void spill(const Membership *membership, int64_t before_fork_bytes) {
    static int64_t fault_count, used_bytes; /* after the last spill */
    uint64_t signal_mask = lock();
    int64_t started_ns = now_ns();
    is_paging = (now.fault_count - fault_count) * page_bytes * PAGING_FROM_SHARE >
                MAX(now.resident_bytes + now.cached_bytes - used_bytes, PIECE_BYTES);
    if (!forking_count) {
        unpaused_count = pause_threads() ? 0 : unpaused_count + 1;
        if (unpaused_count >= UNPAUSABLE_AFTER_COUNT)
            budget_fail(membership->budget, SPILL_UNPAUSABLE, 0);
        if (!unpaused_count && before_fork_bytes)
            evict_and_count(before_fork_bytes, membership->budget->folders);
        else if (!unpaused_count) spill_patiently(membership);
        fault_count = now.fault_count, used_bytes = now.resident_bytes + now.cached_bytes;
        resume_threads();
        now.at_ns = now_ns();
    }
    if (unpaused_count >= UNPAUSABLE_AFTER_COUNT) {
        retry_at_ns = now_ns() + unpaused_count * SECOND;
        retry_from_bytes = SPILL_UNLIMITED;
    }
    for EACH_MEMBERSHIP(each) budget_note_lost(each->budget, now_ns() - started_ns);
    unlock(signal_mask);
}

/* The headroom that is left before spilling. */
static int64_t keep_within(const Membership *membership) {
    SpillBudget *budget = membership->budget;
    Levels levels = levels_of(budget);
    int64_t used_bytes = budget_used_bytes(budget);
    if (used_bytes >= levels.start_bytes) {
        budget_recheck_members(budget);
        used_bytes = budget_used_bytes(budget);
    }
    /* Pages that a fork shares are freed only once every process has written its own copy. */
    if (is_fork_waiting && now.resident_bytes > levels.start_bytes / 2)
        spill(membership, now.resident_bytes - levels.start_bytes / 2 + LEAST_BATCH_BYTES);
    else if (used_bytes >= levels.start_bytes &&
             (now.at_ns >= retry_at_ns || used_bytes >= retry_from_bytes))
        spill(membership, 0);
    return levels.start_bytes - budget_used_bytes(budget);
}

static bool is_needed(void) {
    for EACH_MEMBERSHIP(each)
    if (each->budget->owner_pid != own_pid || levels_of(each->budget).most_bytes < SPILL_UNLIMITED)
        return true;
    return spilled.count;
}

/* Call it locked. */
static void return_space_paused(void) {
    int64_t started_ns = now_ns();
    unpaused_count += !pause_threads();
    files_return_space();
    resume_threads();
    for EACH_MEMBERSHIP(each) budget_note_lost(each->budget, now_ns() - started_ns);
}

/* Returns whether the monitor goes on. */
static bool tidy_up(void) {
    bool is_due =
        now.at_ns - counted.at_ns > MAX(counted.cost_ns * TIME_OVER_COUNT_COST, LONGEST_SLEEP_NS);
    bool has_changed = files_have_freed || now.cached_bytes || now.read_bytes != counted.read_bytes;
    if (is_needed() && !(has_changed && (is_due || !spilled.count))) return true;
    uint64_t signal_mask = lock();
    count_read_back();
    /* The disk may take some tenths of a second over that, in which nothing watches the growth. */
    if (monitor_has_cap() && !unpaused_count && files_can_return_space()) return_space_paused();
    count_pages();
    bool goes_on = is_running = is_needed();
    unlock(signal_mask);
    return goes_on;
}

/* From Linux 6.12, a thread that asks for short turns gets a busy core at once. */
static void ask_for_short_turns(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = {0};
    if (SYS(sched_getattr, 0, &attributes, sizeof attributes) || attributes.policy) return;
    attributes.runtime_ns = MS / 10;
    SYS(sched_setattr, 0, &attributes);
}

static int run(void *unused) {
    ask_for_short_turns();
    do {
        int heard_count = bell, answers_fork = is_fork_waiting;
        int64_t headroom_bytes = SPILL_UNLIMITED;
        measure();
        int64_t disk_bytes = monitor_has_cap() ? spilled.total_bytes : 0;
        bool thrashes = is_thrashing(read_back_bytes, disk_bytes, counted.touched.is_scattered);
        for EACH_MEMBERSHIP(each) {
                if (thrashes && MIN(each->budget->threshold_bytes,
                                    each->budget->containment_bytes) < SPILL_UNLIMITED)
                    budget_fail(each->budget, SPILL_THRASHING, 0);
                int64_t its_headroom_bytes = each->member ? keep_within(each) : SPILL_UNLIMITED;
                headroom_bytes = MIN(headroom_bytes, its_headroom_bytes);
        }
        if (answers_fork && atomic_exchange(&is_fork_waiting, 0)) wake_all(&is_fork_waiting);
        int64_t sleep_ms = MIN(headroom_bytes / FASTEST_GROWTH_BYTES_PER_MS, LONGEST_SLEEP_NS / MS);
        wait_while(&bell, heard_count, MAX(sleep_ms, 1) * MS);
    } while (tidy_up());
    return unused != NULL;
}

/* Call it locked. It may be inside malloc, where no pthread can be made. The thread gets blank
   thread-local storage, which points to itself as the stack protector and sanitizers expect. */
bool monitor_start(void) {
    static char stack[STACK_BYTES] __attribute__((aligned(64)));
    static void *storage[STACK_BYTES / sizeof(void *)] __attribute__((aligned(64)));
    if (is_running) return monitor_wake(), true;
    for (int id; (id = thread_id);) SYS(futex, &thread_id, 0 /* FUTEX_WAIT */, id, NULL);
    void **pointer = &storage[COUNT_OF(storage) / 4 * 3];
#ifdef __x86_64__
    pointer[0] = pointer[2] = pointer;
#endif
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM |
                CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    int saved_errno = errno;
    uint64_t signal_mask = set_signal_mask(~(uint64_t)0);
    is_running = clone(run, stack + sizeof stack, flags, NULL, &thread_id, pointer, &thread_id) > 0;
    set_signal_mask(signal_mask);
    errno = saved_errno;
    return is_running;
}

void monitor_wake(void) {
    bell++;
    wake_all(&bell);
}

/* Call it locked. */
void monitor_note_growth(int64_t size_bytes) {
    grown_bytes = MIN(grown_bytes + size_bytes, STARTS_AFTER_BYTES);
    if (grown_bytes == STARTS_AFTER_BYTES && !is_running && is_needed() &&
        SYS(getpid, 0) == own_pid)
        monitor_start();
}

void monitor_make_room_for_fork(void) {
    if (!spilled.count || !monitor_has_threshold()) return;
    is_fork_waiting = 1;
    monitor_wake();
    while (is_fork_waiting && is_running && !forking_count)
        wait_while(&is_fork_waiting, 1, 10 * MS);
}

/* In a forked child, locked. */
void monitor_forget(void) {
    was_running = is_running;
    is_running = false;
    thread_id = is_fork_waiting = unpaused_count = 0;
    inherited_bytes = was_running ? status_of(own_pid).resident_bytes : 0;
    now = (typeof(now)){.at_ns = now_ns()};
    counted = (typeof(counted)){0};
    thrashing_forget();
    for EACH_MEMBERSHIP(each) each->member = NULL;
}

void monitor_restart_in_child(void) {
    if (was_running) monitor_start();
}
