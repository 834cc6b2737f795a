/* Allocates, writes, grows, frees and forks at random, in several threads, and compares every byte
   with a model that has one number for each 4 KiB.  Usage: model SEED STEPS THREADS SCRATCH_FOLDER */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNIT 4096
#define MOST_UNITS 3072
#define BLOCK_COUNT 24
#define ZEROS 0
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

typedef struct {
    char *start;
    int unit_count, is_mapped;
    uint32_t tags[MOST_UNITS];
} Block;

typedef struct {
    uint64_t random;
    int step_count, depth, file;
    pid_t child;
    Block blocks[BLOCK_COUNT];
} Actor;

static Actor actors[4];
static size_t page_units;

static void fail(const char *condition, int line) {
    dprintf(2, "line %d: %s\n", line, condition);
    _exit(1);
}

static uint32_t below(Actor *actor, uint32_t stop) {
    actor->random = actor->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(actor->random >> 33) % stop;
}

static uint64_t word_of(uint32_t tag, size_t index) { return tag * (0x9e3779b97f4a7c15u + index); }

static void fill(Actor *actor, Block *block, int first, int stop, int step) {
    for (int unit = first; unit < stop; unit += step) {
        uint64_t *words = (uint64_t *)(block->start + (size_t)unit * UNIT);
        uint32_t tag = block->tags[unit] = 1 + below(actor, 1 << 30);
        for (size_t index = 0; index < UNIT / 8; index++) words[index] = word_of(tag, index);
    }
}

static void compare(const Block *block, int first, int stop) {
    for (int unit = first; unit < stop; unit++) {
        const uint64_t *words = (uint64_t *)(block->start + (size_t)unit * UNIT);
        uint64_t difference = 0;
        for (size_t index = 0; index < UNIT / 8; index++)
            difference |= words[index] ^ word_of(block->tags[unit], index);
        CHECK(!difference);
    }
}

static void note_zeros(Block *block, int first, int stop) {
    for (int unit = first; unit < stop; unit++) block->tags[unit] = ZEROS;
}

static int in_pages(int unit_count) { return (int)(unit_count / page_units * page_units); }

static int some_size(Actor *actor) {
    return in_pages((int)below(actor, below(actor, 3) ? MOST_UNITS - 16 : 48)) + (int)page_units;
}

static void allocate(Actor *actor, Block *block) {
    int count = block->unit_count = some_size(actor), way = (int)below(actor, 4);
    size_t size = (size_t)count * UNIT;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    block->is_mapped = way == 0;
    block->start = way == 0   ? mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0)
                   : way == 1 ? calloc(1, size)
                   : way == 2 ? malloc(size)
                              : memalign(UNIT, size);
    CHECK(block->start && block->start != MAP_FAILED);
    note_zeros(block, 0, count);
    fill(actor, block, 0, count, way < 2 && below(actor, 2) ? 1 + (int)below(actor, 70) : 1);
}

static void resize(Actor *actor, Block *block) {
    int before = block->unit_count, count = some_size(actor);
    size_t size = (size_t)count * UNIT;
    char *moved = block->is_mapped ? mremap(block->start, (size_t)before * UNIT, size, MREMAP_MAYMOVE)
                                   : realloc(block->start, size);
    if (moved == MAP_FAILED) return; /* as the kernel may, for a range of several mappings */
    CHECK(moved);
    block->start = moved, block->unit_count = count;
    if (block->is_mapped) note_zeros(block, before, count);
    else fill(actor, block, before, count, 1);
    compare(block, 0, count);
}

static void discard(Actor *actor, Block *block, int first, int stop) {
    first = in_pages(first), stop = in_pages(stop);
    char *start = block->start + (size_t)first * UNIT;
    size_t size = (size_t)(stop - first) * UNIT;
    int way = (int)below(actor, 3);
    if (way == 0) CHECK(!madvise(start, size, MADV_DONTNEED));
    if (way == 1) CHECK(!syscall(SYS_madvise, start, size, MADV_DONTNEED));
    if (way == 2) CHECK(!madvise(start, size, MADV_FREE));
    if (way == 2) fill(actor, block, first, stop, 1);
    else note_zeros(block, first, stop);
}

/* The kernel reads one block, and writes to another. */
static void copy_through_file(Actor *actor, const Block *from, Block *to) {
    int count = from->unit_count < to->unit_count ? from->unit_count : to->unit_count;
    ssize_t size = (ssize_t)count * UNIT;
    if (!from->start || actor->depth) return;
    CHECK(pwrite(actor->file, from->start, (size_t)size, 0) == size);
    CHECK(pread(actor->file, to->start, (size_t)size, 0) == size);
    memmove(to->tags, from->tags, (size_t)count * sizeof *to->tags);
}

static void await_child(Actor *actor) {
    int status = 0;
    if (actor->child) CHECK(waitpid(actor->child, &status, 0) == actor->child);
    CHECK(status == 0);
    actor->child = 0;
}

static void *act(void *argument);

/* Both sides go on changing their memory. */
static void split(Actor *actor) {
    await_child(actor);
    pid_t child = actor->depth < 2 ? fork() : -1;
    if (child > 0) actor->child = child;
    if (child) return;
    actor->depth++, actor->random ^= 0xabcdef, actor->step_count = 25;
    if (below(actor, 3) == 0) syscall(SYS_close_range, 3, ~0u, 0);
    act(actor);
    _exit(0);
}

static void *act(void *argument) {
    Actor *actor = argument;
    while (actor->step_count-- > 0) {
        Block *block = &actor->blocks[below(actor, BLOCK_COUNT)];
        int first = (int)below(actor, (uint32_t)block->unit_count + 1);
        int stop = first + (int)below(actor, (uint32_t)(block->unit_count - first + 1));
        int choice = (int)below(actor, 100);
        if (!block->start) allocate(actor, block);
        else if (choice < 20) compare(block, first, stop);
        else if (choice < 35) fill(actor, block, first, stop, 1);
        else if (choice < 50) fill(actor, block, first, stop, 1 + (int)below(actor, 90));
        else if (choice < 65) resize(actor, block);
        else if (choice < 78 && block->is_mapped) discard(actor, block, first, stop);
        else if (choice < 70) malloc_trim(0);
        else if (choice < 85) copy_through_file(actor, &actor->blocks[below(actor, BLOCK_COUNT)], block);
        else if (choice < 87) split(actor);
        else {
            compare(block, 0, block->unit_count);
            if (block->is_mapped) CHECK(!munmap(block->start, (size_t)block->unit_count * UNIT));
            else free(block->start);
            block->start = NULL, block->unit_count = 0;
        }
    }
    for (Block *block = actor->blocks; block < actor->blocks + BLOCK_COUNT; block++)
        compare(block, 0, block->unit_count);
    await_child(actor);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t threads[4];
    CHECK(count == 5);
    page_units = (size_t)sysconf(_SC_PAGESIZE) / UNIT;
    int thread_count = atoi(arguments[3]);
    for (int index = 0; index < thread_count; index++) {
        actors[index].random = (uint64_t)atoll(arguments[1]) * 4 + (uint64_t)index;
        actors[index].step_count = atoi(arguments[2]);
        actors[index].file = open(arguments[4], O_TMPFILE | O_RDWR, 0600);
        if (index) CHECK(!pthread_create(&threads[index], NULL, act, &actors[index]));
    }
    act(&actors[0]);
    for (int index = 1; index < thread_count; index++) pthread_join(threads[index], NULL);
    puts("agrees");
    return 0;
}
