/* Which memory may be moved: that of allocators which give it back through libc's calls.
 *
 * Those are glibc's malloc and Python's, whose memory is known by its headers, and whatever takes
 * its memory from libc by brk or with MAP_NORESERVE, as tcmalloc, jemalloc and mimalloc do
 * (memory_calls.c). The rest stays in RAM: the stacks, and the memory of device drivers and of
 * runtimes that make their own system calls, such as Go's. Call all of this locked.
 */
#include "spill.h"

#define GLIBC_HEAP_BYTES (64 * MIB)
#define GLIBC_IS_MMAPPED 2
#define PYTHON_SIZE_CLASS_COUNT 32
#define PYTHON_ALIGNMENT 16

typedef union {
    struct {
        int64_t previous_bytes, size_and_flags;
    } chunk;
    struct {
        int64_t arena, previous, used_bytes, writable_bytes;
    } heap;
    struct {
        int64_t used_count, free_block, next, previous;
        uint32_t arena_index, size_class, next_offset, last_offset;
    } pool;
} Header;

static _Atomic Address vouched[4096]; /* the latest; an allocator's mappings grow as it does */

/* This library's own variables, among them the monitor's stack and copies of others' headers. */
extern char __bss_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));

static bool is_vouched_for(const Mapping *mapping) {
    for (int index = 0; mapping->is_unreserved && index < COUNT_OF(vouched); index++)
        if (mapping->range.start <= vouched[index] && vouched[index] < mapping->range.end)
            return true;
    return false;
}

void owners_claim(Address start, Address end) {
    if (ranges_have_room(&owned)) ranges_add(&owned, (Range){.start = start, .end = end});
}

/* The size of the allocator's block that starts at this page, or 0. */
__attribute__((no_sanitize_address)) static int64_t block_bytes(Address page, int64_t most_bytes) {
    const volatile Header *at = (const Header *)page;
    int64_t chunk_bytes = at->chunk.size_and_flags & ~(page_bytes - 1);
    if (!at->chunk.previous_bytes && at->chunk.size_and_flags == (chunk_bytes | GLIBC_IS_MMAPPED))
        return chunk_bytes > 0 && chunk_bytes <= most_bytes ? chunk_bytes : 0;
    if (!(page % GLIBC_HEAP_BYTES) && at->heap.arena && !(at->heap.previous % GLIBC_HEAP_BYTES) &&
        at->heap.used_bytes > 0 && at->heap.used_bytes <= at->heap.writable_bytes &&
        at->heap.writable_bytes <= MIN(most_bytes, GLIBC_HEAP_BYTES) &&
        !((at->heap.used_bytes | at->heap.writable_bytes) % page_bytes))
        return GLIBC_HEAP_BYTES;
    int64_t pool_bytes = PYTHON_POOL_BYTES;
    bool is_pool =
        !(page % pool_bytes) && page_bytes <= pool_bytes && pool_bytes <= most_bytes &&
        at->pool.size_class < PYTHON_SIZE_CLASS_COUNT &&
        at->pool.last_offset == pool_bytes - (at->pool.size_class + 1) * PYTHON_ALIGNMENT &&
        at->pool.next_offset > sizeof at->pool && at->pool.next_offset <= pool_bytes;
    return is_pool ? pool_bytes : 0;
}

/* A block may reach into the following mappings, up to `run_end`. */
static void examine_mapping(const Mapping *mapping, Address run_end, int pagemap) {
    static uint64_t entries[MOST_PIECE_PAGES];
    Address page = mapping->range.start, end = mapping->range.end, read_from = 0, read_to = 0;
    while (page < end) {
        Range known;
        if (ranges_next(&owned, page, end, &known) && known.start == page) {
            page = known.end;
            continue;
        }
        if (page >= (Address)__bss_start && page < (Address)_end) {
            page = ROUND_UP((Address)_end, page_bytes);
            continue;
        }
        if (page >= read_to) {
            read_to = MIN(end, (read_from = page) + PIECE_BYTES);
            if (!pagemap_read(pagemap, read_from, read_to, entries)) return;
        }
        bool is_present = PAGE_IS_PRESENT(entries[(page - read_from) / page_bytes]);
        int64_t size_bytes = is_present ? block_bytes(page, run_end - page) : 0;
        /* Such a mapping may span terabytes. */
        if (!size_bytes && mapping->is_unreserved) return;
        owners_claim(page, page + size_bytes);
        page += MAX(size_bytes, page_bytes);
    }
}

/* With all threads paused. `mappings` must be up to date, with their flags. */
void owners_survey(int pagemap) {
    for (int index = 0, last = 0; index < mappings.count; index++) {
        const Mapping *mapping = &mappings.items[index];
        last = MAX(last, index);
        while (last + 1 < mappings.count && !mappings.items[last + 1].range.file &&
               mappings.items[last + 1].range.start == mappings.items[last].range.end)
            last++;
        if (mapping->range.file) continue;
        if (mapping->is_heap || is_vouched_for(mapping))
            owners_claim(mapping->range.start, mapping->range.end);
        else examine_mapping(mapping, mappings.items[last].range.end, pagemap);
    }
    for (const Range *each = spilled.items; each < spilled.items + spilled.count; each++)
        owners_claim(each->start, each->end);
    for (const Mapping *each = mappings.items; each < mappings.items + mappings.count; each++)
        if (each->must_stay) ranges_remove(&owned, each->range.start, each->range.end);
}

EXPORTED void memguard_spill_vouch_for(void *address) {
    static atomic_uint next;
    vouched[next++ % COUNT_OF(vouched)] = (Address)address;
}
