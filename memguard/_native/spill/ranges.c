/* Sets of address ranges, as sorted arrays. Call all of this locked. */
#include "spill.h"

#define CAPACITY (1 << 17)

Ranges owned;   /* memory that may be moved, or has been */
Ranges spilled; /* memory that is a mapping of a spill file */

bool ranges_init(void) {
    long space = SYS(mmap, 0, 2 * CAPACITY * sizeof(Range), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (is_error(space)) return false;
    owned.items = (Range *)space;
    spilled.items = owned.items + CAPACITY;
    return true;
}

/* The other half is kept for removals, which may split a range and must not fail. */
bool ranges_have_room(const Ranges *set) { return set->count < CAPACITY / 2; }

static int first_ending_after(const Ranges *set, Address address) {
    int low = 0, high = set->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (set->items[middle].end > address) high = middle;
        else low = middle + 1;
    }
    return low;
}

static Range part_of(Range range, Address start, Address end) {
    start = MAX(start, range.start);
    return (Range){start, MIN(end, range.end), range.offset + start - range.start, range.file};
}

/* The set's first range between `start` and `end`. */
bool ranges_next(const Ranges *set, Address start, Address end, Range *found) {
    int index = first_ending_after(set, start);
    if (start >= end || index == set->count || set->items[index].start >= end) return false;
    *found = part_of(set->items[index], start, end);
    return true;
}

static void splice_items(Ranges *set, int index, int removed_count, const Range *added,
                         int added_count) {
    Range *at = set->items + index;
    size_t following_count = (size_t)(set->count - index - removed_count);
    int64_t change_bytes = 0;
    for (int each = 0; each < removed_count; each++) change_bytes -= at[each].end - at[each].start;
    for (int each = 0; each < added_count; each++)
        change_bytes += added[each].end - added[each].start;
    set->total_bytes += change_bytes;
    if (added_count != removed_count)
        memmove(at + added_count, at + removed_count, following_count * sizeof *at);
    memcpy(at, added, (size_t)added_count * sizeof *at);
    set->count += added_count - removed_count;
}

void ranges_remove(Ranges *set, Address start, Address end) {
    int first = first_ending_after(set, start), stop = first, kept_count = 0;
    while (stop < set->count && set->items[stop].start < end) stop++;
    if (start >= end || first == stop) return;
    Range kept[2], head = set->items[first], tail = set->items[stop - 1];
    if (head.start < start) kept[kept_count++] = part_of(head, head.start, start);
    if (tail.end > end && set->count < CAPACITY) kept[kept_count++] = part_of(tail, end, tail.end);
    splice_items(set, first, stop - first, kept, kept_count);
}

static bool continues(Range first, Range second) {
    return first.end == second.start && first.file == second.file &&
           (!first.file || first.offset + first.end - first.start == second.offset);
}

void ranges_add(Ranges *set, Range range) {
    if (range.start >= range.end) return;
    ranges_remove(set, range.start, range.end);
    int index = first_ending_after(set, range.start), joined_count = 0;
    if (index < set->count && continues(range, set->items[index]))
        range.end = set->items[index + joined_count++].end;
    if (index && continues(set->items[index - 1], range)) {
        Range before = set->items[--index];
        range = (Range){before.start, range.end, before.offset, range.file};
        joined_count++;
    }
    if (joined_count || set->count < CAPACITY) splice_items(set, index, joined_count, &range, 1);
}
