/* Large blocks that were granted but may not be resident yet, such as np.empty's. */
#include "core.h"

#include <sys/mman.h>
#include <unistd.h>

#define TEMPORARY_BELOW_BYTES (8 * MIB)
#define TEMPORARY_COUNT 3
#define TRACKED_COUNT 1024

static struct {
    _Atomic(char *) start;
    size_t size_bytes;
    bool is_reserved;
} blocks[TRACKED_COUNT];
static atomic_int block_end;

/* A sparse block then takes a small page for each touch, and one that is being filled grows slowly
   enough to be spilled in time. */
static void avoid_huge_pages(char *block, size_t size_bytes) {
    size_t before_bytes = (uintptr_t)block % (size_t)sysconf(_SC_PAGESIZE);
    madvise(block - before_bytes, size_bytes + before_bytes, MADV_NOHUGEPAGE);
}

void untouched_add(void *block, size_t size_bytes) {
    if (!block || size_bytes < (size_t)TRACKED_FROM_BYTES) return;
    events_on_grant(block, size_bytes);
    if (!ledger.innermost || ledger.free_disk_bytes) return;
    /* Finding the callers would slow a loop of a few small temporaries by a fifth. */
    bool is_temporary = size_bytes < (size_t)TEMPORARY_BELOW_BYTES && block_end <= TEMPORARY_COUNT;
    bool is_reserved = !is_temporary && is_reservation();
    ledger_lock();
    int index = 0;
    while (index < block_end && blocks[index].start) index++;
    bool is_covered = is_reserved && ledger.innermost && ledger.innermost->has_reserved;
    if (index < TRACKED_COUNT && !is_covered) {
        blocks[index].is_reserved = is_reserved;
        blocks[index].size_bytes = size_bytes;
        blocks[index].start = block;
        block_end = MAX(block_end, index + 1);
    }
    ledger_unlock();
    if (is_covered) avoid_huge_pages(block, size_bytes);
}

/* On the path of every free, so it takes no lock. */
void untouched_remove(void *block) {
    events_on_free(block);
    for (int index = block_end - 1; block && index >= 0; index--) {
        char *expected = block;
        if (blocks[index].start == expected)
            atomic_compare_exchange_strong(&blocks[index].start, &expected, NULL);
    }
}

void untouched_clear(void) { block_end = 0; }

/* How much of a block is not resident; 0 if it is not mapped. Call it locked. */
int64_t absent_bytes(const char *block, size_t size_bytes) {
    static unsigned char is_resident[16 * KIB];
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), absent_count = 0;
    uintptr_t page = ((uintptr_t)block + page_bytes - 1) / page_bytes;
    uintptr_t end = ((uintptr_t)block + size_bytes) / page_bytes;
    while (page < end) {
        size_t count = MIN(end - page, sizeof is_resident);
        if (mincore((void *)(page * page_bytes), count * page_bytes, is_resident)) return 0;
        for (size_t index = 0; index < count; index++) absent_count += !(is_resident[index] & 1);
        page += count;
    }
    return (int64_t)(absent_count * page_bytes);
}

/* What granted blocks may still add to the memory usage. Asking the kernel takes time, so the
   answer is only an upper bound while that is within `spare_bytes`. Call it locked. */
int64_t untouched_bytes(int64_t spare_bytes) {
    int64_t total_bytes = 0;
    while (block_end && !blocks[block_end - 1].start) block_end--;
    for (int index = 0; index < block_end; index++)
        if (blocks[index].start) total_bytes += (int64_t)blocks[index].size_bytes;
    if (total_bytes <= spare_bytes && block_end < 32) return total_bytes;
    total_bytes = 0;
    for (int index = 0; index < block_end; index++) {
        char *start = blocks[index].start;
        int64_t missing_bytes = start ? absent_bytes(start, blocks[index].size_bytes) : 0;
        if (!missing_bytes) blocks[index].start = NULL;
        total_bytes += missing_bytes;
    }
    return total_bytes;
}

/* Call these locked. */
int64_t untouched_reserved_bytes(void) {
    int64_t total_bytes = 0;
    for (int index = 0; index < block_end; index++)
        if (blocks[index].start && blocks[index].is_reserved)
            total_bytes += (int64_t)blocks[index].size_bytes;
    return total_bytes;
}

void untouched_drop_reserved(void) {
    for (int index = 0; index < block_end; index++) {
        char *start =
            blocks[index].is_reserved ? atomic_exchange(&blocks[index].start, NULL) : NULL;
        if (start) avoid_huge_pages(start, blocks[index].size_bytes);
    }
}
