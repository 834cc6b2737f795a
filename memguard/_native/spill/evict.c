/* Chooses memory and moves it to disk. Call it locked, with all other threads paused.
 *
 * Only root can learn which pages were used lately. So a hand goes round the address space, as in a
 * clock, and evicts what it passes. It runs upwards, as allocations do, so the oldest goes first. A
 * piece that comes back soon after was in use, and is passed over for some rounds, twice as many
 * each time.
 */
#include "spill.h"

#define WINDOW_BYTES (16 * MIB) /* is laid out in the file as in memory, for reading ahead */
#define LEAST_GAP_PAGES 32      /* a shorter one is quicker to write than to skip */
#define MOST_WASTED_READ_COUNT 2
#define MOST_RETURN_COUNT 4
#define LEAST_WORTH_BYTES (64 * KIB)

typedef struct {
    Eviction result;
    int64_t wanted_bytes;
    const char *folders;
    int pagemap;
    bool takes_all; /* also small pieces, and pages that a fork shares and must evict as well */
    Address window;
    int64_t window_offset;
} Sweep;

typedef struct {
    int64_t evicted_at_bytes; /* 0 once it has come back */
    uint32_t spared_until_round, return_count;
    uint32_t wasted_read_count; /* since it was last read back in one go */
    uint32_t partly_back_count; /* of the reviews since its eviction */
} History;

static History histories[1 << 16]; /* pieces that share an entry only mislead each other */
static int64_t evicted_bytes = 1;  /* in all: the clock by which "soon" is told */
static uint32_t round_count;
static Address hand = RISING_END; /* what was there before comes first */
static bool is_surveyed;
static uint64_t entries[MOST_PIECE_PAGES]; /* of the piece at hand */

static History *history_of(Address address) {
    return &histories[address / PIECE_BYTES % COUNT_OF(histories)];
}

/* Whether the page has bytes that no file has. */
static bool is_dirty(Range piece, int64_t page) {
    return PAGE_IS_PRESENT(entries[page]) && !(piece.file && PAGE_IS_OF_FILE(entries[page]));
}

static bool is_dense(int64_t page_count, int64_t size_bytes) {
    return 8 * page_count * page_bytes >= 7 * size_bytes;
}

static bool succeeds(Sweep *sweep, long result) {
    if (result >= 0) return true;
    bool is_full = result == -ENOSPC || result == -EDQUOT || result == -EFBIG;
    sweep->result.obstacle = is_full ? SPILL_DISK_FULL : SPILL_DISK_ERROR;
    sweep->result.error = (int)-result;
    return false;
}

/* Pages `first` to `stop` of the piece, to where `place` has them. */
static bool write_pages(Sweep *sweep, Range piece, int64_t first, int64_t stop, Range place) {
    static char copy[PIECE_BYTES] __attribute__((aligned(64 * KIB)));
    int64_t size_bytes = (stop - first) * page_bytes;
    const void *source = (void *)(piece.start + first * page_bytes);
    /* A direct write must not have to read its source from the same file. */
    if (piece.file) source = memcpy(copy, source, (size_t)size_bytes);
    sweep->result.written_bytes += size_bytes;
    return succeeds(sweep,
                    files_write(place.file, source, size_bytes, place.offset + first * page_bytes));
}

static bool write_dirty_pages(Sweep *sweep, Range piece, int64_t first, int64_t stop, Range place) {
    for (int64_t page = first, last = first; page <= stop; page++) {
        if (page < stop && !is_dirty(piece, page)) continue;
        if (page == stop || page - last > LEAST_GAP_PAGES) {
            if (!write_pages(sweep, piece, first, last + 1, place)) return false;
            first = page;
        }
        last = page;
    }
    return true;
}

/* Pages that lie apart go through the cache, so that the disk gets all their writes at once. */
static bool overwrite(Sweep *sweep, Range piece, int64_t first, int64_t stop) {
    int64_t dirty_count = 0;
    for (int64_t page = first; page < stop; page++) dirty_count += is_dirty(piece, page);
    if (dirty_count == stop - first) return write_pages(sweep, piece, first, stop, piece);
    long error = files_begin_batch(piece.file);
    for (int64_t page = first, from = first; !error && page <= stop; page++) {
        if (page < stop && is_dirty(piece, page)) continue;
        if (page > from)
            error = files_write(piece.file, (void *)(piece.start + from * page_bytes),
                                (page - from) * page_bytes, piece.offset + from * page_bytes);
        from = page + 1;
    }
    sweep->result.written_bytes += dirty_count * page_bytes;
    long last_error = files_end_batch(piece);
    return succeeds(sweep, error ? error : last_error);
}

static bool move_to_new_place(Sweep *sweep, Range piece, int64_t first, int64_t stop) {
    if (!mappings.has_room || !ranges_have_room(&spilled)) {
        sweep->result.obstacle = SPILL_TOO_MANY_MAPPINGS;
        return false;
    }
    int file = files_open(sweep->folders);
    if (!succeeds(sweep, file)) return false;
    Address window = ROUND_DOWN(piece.start, WINDOW_BYTES);
    if (window != sweep->window &&
        !succeeds(sweep, sweep->window_offset = files_extend(file, WINDOW_BYTES)))
        return false;
    sweep->window = window;
    Range place = {piece.start, piece.end, sweep->window_offset + piece.start - window, file};
    /* Between dirty pages, anonymous memory has zeros, as a hole in the file does. */
    bool is_written = piece.file ? write_pages(sweep, piece, first, stop, place)
                                 : write_dirty_pages(sweep, piece, first, stop, place);
    Range span = {piece.start + first * page_bytes, piece.start + stop * page_bytes,
                  place.offset + first * page_bytes, file};
    return is_written && succeeds(sweep, files_map(span));
}

static bool is_locked_in_ram(Range piece) {
    return SYS(msync, piece.start, piece.end - piece.start, MS_INVALIDATE) == -EBUSY;
}

static void evict_piece(Sweep *sweep, Range piece) {
    History *history = history_of(piece.start);
    if (!sweep->takes_all && round_count < history->spared_until_round) return;
    if (!pagemap_read(sweep->pagemap, piece.start, piece.end, entries)) return;
    int64_t first = -1, stop = 0, present_count = 0, shared_count = 0;
    for (int64_t page = 0; page < (piece.end - piece.start) / page_bytes; page++) {
        present_count += PAGE_IS_PRESENT(entries[page]) != 0;
        if (!is_dirty(piece, page)) continue;
        shared_count += !PAGE_IS_EXCLUSIVE(entries[page]);
        if (first < 0) first = page;
        stop = page + 1;
    }
    bool is_worth_it =
        present_count * page_bytes >= LEAST_WORTH_BYTES && 2 * shared_count < present_count;
    if (!(sweep->takes_all ? present_count : is_worth_it)) return;
    if (paused_stack_near(piece.start, piece.end) || is_locked_in_ram(piece)) return;
    if (stop) {
        bool is_saved = !sweep->result.obstacle &&
                        (piece.file && files_may_overwrite(piece)
                             ? overwrite(sweep, piece, first, stop)
                             : move_to_new_place(sweep, piece, first, stop));
        if (!is_saved) return;
    }
    if (piece.file) {
        if (is_dense(present_count, piece.end - piece.start) && history->partly_back_count <= 1) {
            if (history->wasted_read_count >= MOST_WASTED_READ_COUNT)
                SYS(madvise, piece.start, piece.end - piece.start, MADV_NORMAL);
            history->wasted_read_count = 0;
        }
        SYS(madvise, piece.start, piece.end - piece.start, MADV_DONTNEED);
        files_drop_cache(&piece);
    }
    history->partly_back_count = 0;
    sweep->result.freed_bytes += present_count * page_bytes;
    history->evicted_at_bytes = evicted_bytes += present_count * page_bytes;
}

static bool is_done(const Sweep *sweep) { return sweep->result.freed_bytes >= sweep->wanted_bytes; }

/* The kernel's list and the table must agree on where in which file the piece lies. */
static bool is_as_recorded(Range piece) {
    Range known;
    if (!ranges_next(&spilled, piece.start, piece.end, &known)) return !piece.file;
    return known.start == piece.start && known.end == piece.end && known.file == piece.file &&
           known.offset == piece.offset;
}

static void sweep_mapping(Sweep *sweep, Range mapping) {
    for (Range part;
         !is_done(sweep) && ranges_next(&owned, MAX(mapping.start, hand), mapping.end, &part);) {
        hand = MIN(part.end, ROUND_DOWN(part.start, PIECE_BYTES) + PIECE_BYTES);
        Range piece = {part.start, hand, mapping.offset + part.start - mapping.start, mapping.file};
        if (is_as_recorded(piece)) evict_piece(sweep, piece);
    }
}

/* From the hand to the top, or until enough is freed. */
static void sweep_up(Sweep *sweep) {
    sweep->window = 0;
    if (!mappings_read(!is_surveyed)) return;
    if (!is_surveyed) owners_survey(sweep->pagemap);
    if (!pins_disown(sweep->pagemap)) sweep->result.obstacle = SPILL_PINNED;
    for (int index = 0; index < mappings.count && !is_done(sweep); index++)
        sweep_mapping(sweep, mappings.items[index].range);
    if (!(is_surveyed = is_done(sweep))) hand = 0, round_count++;
}

/* After an obstacle, only pages that need no writing are dropped. */
Eviction evict(int64_t wanted_bytes, const char *folders) {
    Sweep sweep = {.wanted_bytes = wanted_bytes, .folders = folders, .pagemap = pagemap_open()};
    if (!redirects_are_intact()) sweep.result.obstacle = SPILL_CALLS_UNSEEN;
    for (int turn = 0; turn <= 1 << MOST_RETURN_COUNT && !is_done(&sweep); turn++) sweep_up(&sweep);
    sweep.takes_all = true;
    if (2 * sweep.result.freed_bytes < wanted_bytes) sweep_up(&sweep);
    SYS(close, sweep.pagemap);
    return sweep.result;
}

static void review_piece(Address start, Address end, int pagemap) {
    static unsigned char is_cached[MOST_PIECE_PAGES];
    int64_t page_count = (end - start) / page_bytes, present_count = 0, unused_count = 0;
    History *history = history_of(start);
    if (!pagemap_read(pagemap, start, end, entries)) return;
    for (int64_t page = 0; page < page_count; page++)
        present_count += PAGE_IS_PRESENT(entries[page]);
    if (!present_count || is_dense(present_count, end - start)) return;
    history->partly_back_count++;
    if (SYS(mincore, start, end - start, is_cached)) return;
    for (int64_t page = 0; page < page_count; page++)
        unused_count += is_cached[page] & 1 && !PAGE_IS_PRESENT(entries[page]);
    if (unused_count * page_bytes >= LEAST_WORTH_BYTES &&
        ++history->wasted_read_count >= MOST_WASTED_READ_COUNT)
        SYS(madvise, start, end - start, MADV_RANDOM);
}

/* Before the cache is dropped. The kernel reads a hundred pages or more around each fault. A piece
   where that has gone to waste twice is read page by page, until it comes back in one go. */
void spilled_pages_review_read_ahead(void) {
    int pagemap = pagemap_open();
    for (const Range *each = spilled.items; each < spilled.items + spilled.count; each++)
        for (Address at = each->start, end; mappings.has_room && at < each->end; at = end) {
            end = MIN(each->end, ROUND_DOWN(at, PIECE_BYTES) + PIECE_BYTES);
            review_piece(at, end, pagemap);
        }
    SYS(close, pagemap);
}

static void note_return(History *history, int64_t soon_bytes) {
    if (!history->evicted_at_bytes) return;
    bool is_soon = evicted_bytes - history->evicted_at_bytes < soon_bytes;
    history->return_count =
        is_soon ? (uint32_t)MIN(history->return_count + 1, MOST_RETURN_COUNT) : 0;
    history->spared_until_round = round_count + (1 << history->return_count);
    history->evicted_at_bytes = 0;
}

Touched spilled_pages_touched(int64_t resident_bytes) {
    int pagemap = spilled.count ? pagemap_open() : -1;
    int64_t dirty_count = 0, scattered_lead = 0;
    for (const Range *each = spilled.items; each < spilled.items + spilled.count; each++)
        for (Address at = each->start, end; at < each->end; at = end) {
            end = MIN(each->end, ROUND_DOWN(at, PIECE_BYTES) + PIECE_BYTES);
            if (!pagemap_read(pagemap, at, end, entries)) break;
            int64_t page_count = (end - at) / page_bytes, present_count = 0;
            for (int64_t page = 0; page < page_count; page++) {
                dirty_count += is_dirty(*each, page);
                present_count += PAGE_IS_PRESENT(entries[page]) != 0;
            }
            if (present_count * page_bytes >= LEAST_WORTH_BYTES)
                note_return(history_of(at), resident_bytes / 3);
            scattered_lead += is_dense(present_count, end - at) ? -present_count : present_count;
        }
    SYS(close, pagemap);
    return (Touched){dirty_count * page_bytes, scattered_lead > 0};
}
