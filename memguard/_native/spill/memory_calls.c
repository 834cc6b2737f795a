/* The replacements of libc's memory calls, under which spilled memory acts as anonymous memory. */
#include "spill.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define NO_HEAP (MAP_STACK | MAP_GROWSDOWN | MAP_LOCKED | MAP_HUGETLB)
#define MOST_RISING_BYTES (32 * MIB)
#define KERNEL_MADV_DONTNEED_LOCKED 24

extern void *__curbrk;

static Address end_of(Address start, size_t size_bytes) {
    return (Address)((uint64_t)start + ROUND_UP(size_bytes, (size_t)page_bytes));
}

static void forget(Address start, Address end) {
    files_release(start, end);
    ranges_remove(&owned, start, end);
}

/* mmap hands out falling addresses, and the kernel reads ahead towards rising ones. A pass over
   objects in the order of their making would read half of each arena twice. This is only a hint. */
static Address rising_address(size_t size_bytes) {
    static Address next;
    if (size_bytes > MOST_RISING_BYTES || !monitor_has_threshold()) return 0;
    if (!next || next > RISING_END - MOST_RISING_BYTES)
        next = RISING_FROM + now_ns() % (1 << 20) * PIECE_BYTES;
    next = ROUND_UP(next, PYTHON_POOL_BYTES);
    return (next = end_of(next, size_bytes)) - end_of(0, size_bytes);
}

static long map_zeros(Address start, Address end, int flags) {
    return SYS(mmap, start, end - start, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_NORESERVE | flags,
               -1);
}

static void *replaced_mmap(void *address, size_t size_bytes, int protection, int flags,
                           int descriptor, long offset) {
    bool is_heap = (flags & (MAP_TYPE | MAP_ANONYMOUS | NO_HEAP)) == ANONYMOUS;
    uint64_t signal_mask = lock();
    if (is_heap && !address && !(flags & ~(ANONYMOUS)))
        address = (void *)rising_address(size_bytes);
    long start = SYS(mmap, address, size_bytes, protection, flags, descriptor, offset);
    /* The kernel refuses an allocation for more than all its RAM, which the disk may yet hold. */
    if (start == -ENOMEM && is_heap && monitor_has_cap() &&
        size_bytes <
            (size_t)files_free_disk_bytes(memberships[membership_count - 1].budget->folders))
        start =
            SYS(mmap, address, size_bytes, protection, flags | MAP_NORESERVE, descriptor, offset);
    if (!is_error(start)) {
        forget(start, end_of(start, size_bytes));
        if (is_heap && flags & MAP_NORESERVE) owners_claim(start, end_of(start, size_bytes));
        if (is_heap) monitor_note_growth((int64_t)size_bytes);
    }
    unlock(signal_mask);
    if (is_heap) memguard_spill_review_gc();
    return (void *)with_errno(start);
}

static int replaced_munmap(void *address, size_t size_bytes) {
    uint64_t signal_mask = lock();
    long error = SYS(munmap, address, size_bytes);
    if (!error) forget((Address)address, end_of((Address)address, size_bytes));
    unlock(signal_mask);
    return (int)with_errno(error);
}

static int replaced_brk(void *address) {
    uint64_t signal_mask = lock();
    Address before = SYS(brk, 0), after = SYS(brk, address);
    __curbrk = (void *)after;
    forget(ROUND_UP(MIN(before, after), page_bytes), ROUND_UP(MAX(before, after), page_bytes));
    owners_claim(ROUND_UP(before, page_bytes), ROUND_UP(after, page_bytes));
    monitor_note_growth(MAX(after - before, 0));
    unlock(signal_mask);
    memguard_spill_review_gc();
    return (int)with_errno(after < (Address)address ? -ENOMEM : 0);
}

/* The file would give the old bytes back, where an allocator counts on zeros. */
static long discard(Address start, Address end, int advice) {
    long error = 0;
    for (Range range; ranges_next(&spilled, start, end, &range); start = range.end) {
        if (start < range.start) error |= SYS(madvise, start, range.start - start, advice);
        if (ranges_have_room(&spilled) && !is_error(map_zeros(range.start, range.end, MAP_FIXED)))
            files_release(range.start, range.end);
        else memset((void *)range.start, 0, (size_t)(range.end - range.start));
    }
    return error ? -ENOMEM : SYS(madvise, start, end - start, advice);
}

static int replaced_madvise(void *address, size_t size_bytes, int advice) {
    bool discards = advice == MADV_DONTNEED || advice == MADV_FREE ||
                    advice == KERNEL_MADV_DONTNEED_LOCKED;
    bool pins = advice == MADV_DONTFORK || advice == MADV_WIPEONFORK;
    Address start = (Address)address, end = end_of(start, size_bytes);
    if (!(discards || pins) || start % page_bytes || end <= start)
        return (int)with_errno(SYS(madvise, address, size_bytes, advice));
    uint64_t signal_mask = lock();
    if (pins) ranges_remove(&owned, start, end);
    long error = pins ? SYS(madvise, address, size_bytes, advice) : discard(start, end, advice);
    unlock(signal_mask);
    return (int)with_errno(error);
}

/* One mapping's worth. The tables follow it, and nothing is freed. */
static void move_part(Address from, Address end, Address to) {
    int64_t size_bytes = end - from;
    if (is_error(SYS(mremap, from, size_bytes, size_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to))) {
        map_zeros(to, to + size_bytes, MAP_FIXED);
        memcpy((void *)to, (void *)from, (size_t)size_bytes);
        SYS(munmap, from, size_bytes);
        return files_release(from, end);
    }
    for (Range range; ranges_next(&spilled, from, end, &range);) {
        ranges_remove(&spilled, range.start, range.end);
        range.start += to - from, range.end += to - from;
        ranges_add(&spilled, range);
    }
}

static bool is_all_in_mappings(Address start, Address end) {
    for (const Mapping *each = mappings.items; each < mappings.items + mappings.count; each++)
        if (each->range.start <= start && start < each->range.end) start = each->range.end;
    return start >= end;
}

/* The kernel would map more of the file. A copy, which is what realloc falls back on, would read
   the whole block back each time that it grows. */
static long grow_spilled(Address start, Address end, int64_t new_bytes, int flags) {
    long added = map_zeros(end, start + new_bytes, 0);
    if (added == end) return start;
    if (!is_error(added)) SYS(munmap, added, start + new_bytes - end);
    if (!(flags & MREMAP_MAYMOVE) || !ranges_have_room(&spilled) || !mappings_read(false) ||
        !mappings.has_room || !is_all_in_mappings(start, end))
        return -ENOMEM;
    /* Room is left behind it, so that the next growth can be in place. */
    long to = map_zeros(0, 2 * new_bytes, 0);
    if (is_error(to)) return to;
    SYS(munmap, to + new_bytes, new_bytes);
    forget(to, to + new_bytes);
    for (const Mapping *each = mappings.items; each < mappings.items + mappings.count; each++) {
        Address from = MAX(each->range.start, start), part_end = MIN(each->range.end, end);
        if (from < part_end) move_part(from, part_end, to + from - start);
    }
    return to;
}

static void *replaced_mremap(void *address, size_t old_bytes, size_t new_bytes, int flags,
                             void *target) {
    Address start = (Address)address, end = end_of(start, old_bytes);
    int64_t size_bytes = end_of(0, new_bytes);
    Range range;
    uint64_t signal_mask = lock();
    bool is_owned =
        ranges_next(&owned, start, end, &range) && range.end - range.start == end - start;
    bool is_plain = !(flags & ~MREMAP_MAYMOVE) && !(start % page_bytes) && size_bytes > 0;
    bool shrinks = is_plain && size_bytes <= end - start;
    long to = shrinks || !ranges_next(&spilled, start, end, &range)
                  ? SYS(mremap, address, old_bytes, new_bytes, flags, target)
              : is_plain && size_bytes < SPILL_UNLIMITED
                  ? grow_spilled(start, end, size_bytes, flags)
                  : -ENOMEM;
    if (!is_error(to)) {
        if (to == start) forget(MIN(end, to + size_bytes), MAX(end, to + size_bytes));
        else ranges_remove(&owned, start, end);
        if (!is_plain) forget(to, to + size_bytes);
        if (is_owned) owners_claim(to, to + size_bytes);
        monitor_note_growth(MAX(size_bytes - (end - start), 0));
    }
    unlock(signal_mask);
    return (void *)with_errno(to);
}

/* tcmalloc brings its own mmap and munmap, which come this way. */
static long replaced_syscall(long number, long a, long b, long c, long d, long e, long f) {
    switch (number) {
    case SYS_mmap: return (long)replaced_mmap((void *)a, (size_t)b, (int)c, (int)d, (int)e, f);
    case SYS_munmap: return replaced_munmap((void *)a, (size_t)b);
    case SYS_madvise: return replaced_madvise((void *)a, (size_t)b, (int)c);
    case SYS_mremap:
        return (long)replaced_mremap((void *)a, (size_t)b, (size_t)c, (int)d, (void *)e);
    default: return with_errno(raw_call(number, a, b, c, d, e, f));
    }
}

/* The signal of a pause would stay pending, and kill the new program. */
static int replaced_execve(const char *path, char *const *arguments, char *const *environment) {
    bool has_monitor = SYS(getpid, 0) == own_pid; /* a vfork child would leave its parent locked */
    uint64_t signal_mask = has_monitor ? lock() : 0;
    if (has_monitor) set_signal_mask(signal_mask);
    long error = SYS(execve, path, arguments, environment);
    if (has_monitor) unlock(signal_mask);
    return (int)with_errno(error);
}

const Redirect memory_redirects[] = {
    {"mmap", replaced_mmap, true},      {"munmap", replaced_munmap, true},
    {"brk", replaced_brk, true},        {"madvise", replaced_madvise, true},
    {"mremap", replaced_mremap, true},  {"syscall", replaced_syscall, false},
    {"execve", replaced_execve, false}, {0},
};
