/* A budget that several processes share. Each one's monitor publishes its memory usage there, and
   spills when the sum is too high. A program that has this library preloaded joins by itself. */
#include "spill.h"

#include <stdlib.h>
#include <unistd.h>

#define VARIABLE "MEMGUARD_SPILL_BUDGET" /* the path of its descriptor */
#define FILE_NAME "memguard-spill-1"     /* with the version of its layout */
#define ABOVE_LIMIT_BYTES (12 * MIB) /* so that a guard that does not spill trips first */

Membership memberships[8];
atomic_int membership_count;

static bool is_initialized;

static SpillBudget *map_budget(long descriptor) {
    long start = SYS(mmap, 0, sizeof(SpillBudget), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor);
    return is_error(start) ? NULL : (SpillBudget *)start;
}

static void set_folders(SpillBudget *budget, const char *folders) {
    if (folders && strlen(folders) < sizeof budget->folders) strcpy(budget->folders, folders);
}

EXPORTED SpillBudget *memguard_spill_new(const char *folders) {
    int descriptor = moved_high((int)SYS(memfd_create, FILE_NAME, MFD_CLOEXEC));
    bool is_sized = is_initialized && !SYS(ftruncate, descriptor, sizeof(SpillBudget));
    SpillBudget *budget = is_sized ? map_budget(descriptor) : NULL;
    if (!budget) return SYS(close, descriptor), NULL;
    set_folders(budget, folders);
    budget->owner_pid = getpid();
    budget->descriptor = descriptor;
    budget->threshold_bytes = budget->containment_bytes = budget->limit_bytes = SPILL_UNLIMITED;
    return budget;
}

EXPORTED void memguard_spill_free(SpillBudget *budget) {
    SYS(close, budget->descriptor);
    SYS(munmap, budget, sizeof *budget);
}

EXPORTED int memguard_spill_descriptor(const SpillBudget *budget) { return budget->descriptor; }

EXPORTED SpillBudget *memguard_spill_own(const char *folders) {
    static SpillBudget *own;
    if (!is_initialized) return NULL;
    uint64_t signal_mask = lock();
    if (!own || own->owner_pid != own_pid) own = memguard_spill_new(NULL);
    if (own) set_folders(own, folders);
    unlock(signal_mask);
    return own;
}

static const char *join(SpillBudget *budget, bool starts_now) {
    const char *refusal = redirect_libc();
    if (refusal) return refusal;
    python_gc_init();
    uint64_t signal_mask = lock();
    int index = 0;
    while (index < membership_count && memberships[index].budget != budget) index++;
    if (index == COUNT_OF(memberships)) refusal = "too many guards that spill lie around this one";
    else if (index == membership_count) memberships[index].budget = budget, membership_count++;
    if (!refusal && starts_now && !monitor_start()) refusal = "no thread can be started";
    unlock(signal_mask);
    return refusal;
}

EXPORTED const char *memguard_spill_join(SpillBudget *budget) { return join(budget, true); }

static void set_limit(SpillBudget *budget, int64_t limit_bytes) {
    budget->limit_bytes = MIN(limit_bytes + ABOVE_LIMIT_BYTES, SPILL_UNLIMITED);
}

EXPORTED void memguard_spill_set(SpillBudget *budget, int64_t threshold_bytes, int64_t limit_bytes,
                                 int64_t outside_bytes) {
    int64_t before_bytes = atomic_exchange(&budget->threshold_bytes, threshold_bytes);
    set_limit(budget, limit_bytes);
    budget->outside_bytes = outside_bytes;
    if (threshold_bytes < before_bytes - MIB) monitor_wake();
}

EXPORTED void memguard_spill_set_cap(SpillBudget *budget, int64_t threshold_bytes,
                                     int64_t limit_bytes, int64_t others_bytes) {
    int64_t before_bytes = atomic_exchange(&budget->containment_bytes, threshold_bytes);
    set_limit(budget, limit_bytes);
    if (budget->member_end <= 1) budget->outside_bytes = others_bytes;
    if (threshold_bytes < before_bytes - MIB) monitor_wake();
}

EXPORTED int64_t memguard_spill_free_disk_bytes(const SpillBudget *budget) {
    uint64_t signal_mask = lock();
    int64_t free_bytes = files_free_disk_bytes(budget->folders);
    unlock(signal_mask);
    return free_bytes;
}

#define EACH_MEMBER(member, budget)                                                               \
    (Member *member = budget->members; member < budget->members + budget->member_end; member++)

static Member *member_with(SpillBudget *budget, int pid) {
    for EACH_MEMBER(member, budget)
        if (member->pid == pid) return member;
    return NULL;
}

EXPORTED bool memguard_spill_discount(SpillBudget *budget, int pid, int64_t discount_bytes) {
    Member *member = member_with(budget, pid);
    if (member) member->discount_bytes = discount_bytes;
    return member;
}

static void clear(Member *member) {
    member->resident_bytes = member->discount_bytes = member->cached_bytes = 0;
    member->inherited_cached_bytes = -1;
    member->disk_bytes = member->disk_only_bytes = member->is_exhausted = 0;
}

/* This process's entry, which it may have had before an exec. NULL if none is free. */
Member *budget_enrol(SpillBudget *budget) {
    budget_recheck_members(budget);
    Member *member = member_with(budget, own_pid);
    for (int index = 0, none = 0; !member && index < COUNT_OF(budget->members); index++, none = 0) {
        if (!atomic_compare_exchange_strong(&budget->members[index].pid, &none, own_pid)) continue;
        member = &budget->members[index];
        for (int end = 0; (end = budget->member_end) <= index;)
            atomic_compare_exchange_strong(&budget->member_end, &end, index + 1);
    }
    if (member) clear(member);
    return member;
}

/* A process that is killed says nothing, and a paused one says nothing until it has finished. */
void budget_recheck_members(SpillBudget *budget) {
    for EACH_MEMBER(member, budget) {
        int pid = member->pid;
        if (!pid || pid == own_pid) continue;
        int64_t resident_bytes = status_of(pid).resident_bytes;
        if (resident_bytes > 0) member->resident_bytes = resident_bytes;
        if (resident_bytes) continue;
        clear(member);
        atomic_compare_exchange_strong(&member->pid, &pid, 0);
    }
}

static void raise_to(_Atomic int64_t *peak_bytes, int64_t size_bytes) {
    for (int64_t old_bytes = *peak_bytes; old_bytes < size_bytes;)
        if (atomic_compare_exchange_weak(peak_bytes, &old_bytes, size_bytes)) break;
}

static int64_t add_up(SpillBudget *budget, SpillTotals *totals) {
    int64_t resident_bytes = budget->outside_bytes;
    int64_t parents_cached_bytes = 0, inherited_cached_bytes = 0;
    *totals = (SpillTotals){0};
    for EACH_MEMBER(member, budget) {
        resident_bytes += MAX(member->resident_bytes - member->discount_bytes, 0);
        int64_t inherited_bytes = member->inherited_cached_bytes;
        if (inherited_bytes < 0) parents_cached_bytes += member->cached_bytes;
        else totals->cached_bytes += MAX(member->cached_bytes - inherited_bytes, 0);
        inherited_cached_bytes = MAX(inherited_cached_bytes, inherited_bytes);
        totals->disk_bytes += member->disk_bytes;
        totals->disk_only_bytes += member->disk_only_bytes;
    }
    /* Each fork sees the same pages of its parent's file. */
    totals->cached_bytes += MAX(parents_cached_bytes, inherited_cached_bytes);
    return resident_bytes;
}

/* It also brings the peaks up to date. */
int64_t budget_used_bytes(SpillBudget *budget) {
    SpillTotals totals;
    int64_t resident_bytes = add_up(budget, &totals);
    raise_to(&budget->peak_disk_bytes, totals.disk_bytes);
    raise_to(&budget->peak_need_bytes, resident_bytes + totals.disk_only_bytes);
    return resident_bytes + totals.cached_bytes;
}

bool budget_is_exhausted(SpillBudget *budget) {
    for EACH_MEMBER(member, budget)
        if (member->pid && !member->is_exhausted) return false;
    return true;
}

/* It has just ended. Time that several processes lose at once counts once. */
void budget_note_lost(SpillBudget *budget, int64_t duration_ns) {
    int64_t at_ns = now_ns();
    if (duration_ns <= 0) return;
    budget->lost_ns +=
        MIN(duration_ns, MAX(at_ns - atomic_exchange(&budget->lost_until_ns, at_ns), 0));
}

void budget_fail(SpillBudget *budget, SpillFailure failure, int error) {
    /* The others only add that they have nothing left either. */
    if (budget->failure == SPILL_THRASHING || (budget->failure && failure == SPILL_UNMOVABLE))
        return;
    budget->failed_at_ns = now_ns();
    budget->error = error;
    budget->failure = failure;
}

EXPORTED void memguard_spill_clear_failure(SpillBudget *budget) { budget->failure = SPILL_WORKS; }

EXPORTED void memguard_spill_read(SpillBudget *budget, SpillTotals *totals, bool takes_peaks) {
    if (takes_peaks) budget_recheck_members(budget);
    add_up(budget, totals);
    totals->peak_disk_bytes = takes_peaks ? atomic_exchange(&budget->peak_disk_bytes, 0) : 0;
    totals->peak_need_bytes = takes_peaks ? atomic_exchange(&budget->peak_need_bytes, 0) : 0;
    totals->written_bytes = budget->written_bytes;
    totals->read_bytes = budget->read_bytes;
    totals->lost_ns = budget->lost_ns;
    totals->failure = budget->failure;
    totals->error = budget->error;
}

/* The path may have outlived its process, and lead to anything. */
static SpillBudget *inherited_budget(void) {
    static const char expected[] = "/memfd:" FILE_NAME " ";
    char target[sizeof expected];
    const char *path = getenv(VARIABLE);
    if (!path || readlink(path, target, sizeof target) != sizeof target ||
        memcmp(target, expected, sizeof expected - 1))
        return NULL;
    long descriptor = SYS(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    SpillBudget *budget = map_budget(descriptor);
    SYS(close, descriptor);
    return budget;
}

__attribute__((constructor)) static void initialize(void) {
    int saved_errno = errno;
    page_bytes = sysconf(_SC_PAGESIZE);
    is_initialized = ranges_init() && lock_init();
    SpillBudget *budget = is_initialized ? inherited_budget() : NULL;
    if (budget) join(budget, false);
    errno = saved_errno;
}
