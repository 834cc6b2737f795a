/* Hashes the words of a text, for counting distinct ones. Python takes ten times as long, since it
   makes an object of each word. _corpus/distinct.py has the same in Python. */
#include "core.h"

enum { BARE, WORDS, PAIRS, SKETCH_COUNT };
enum { IN_WORD, IS_SPACE, IS_PUNCTUATION };

static uint32_t crc_table[256];
static unsigned char class_of[256];

__attribute__((constructor)) static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        crc_table[byte] = crc;
    }
    for (const char *at = " \t\n\r\v\f"; *at; at++) class_of[(int)*at] = IS_SPACE;
    for (const char *at = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"; *at; at++)
        class_of[(int)*at] = IS_PUNCTUATION;
}

/* One step of zlib's CRC-32, which starts from all ones and is inverted at the end. */
static inline uint32_t with_byte(uint32_t crc, unsigned char byte) {
    return crc_table[(crc ^ byte) & 0xFF] ^ crc >> 8;
}

typedef struct {
    unsigned long long bound;
    uint32_t *hashes;
    Py_ssize_t count;
} Kept;

static inline void keep(Kept *kept, uint32_t crc) {
    if ((uint32_t)~crc < kept->bound) kept->hashes[kept->count++] = ~crc;
}

static void hash_text(const unsigned char *at, const unsigned char *end, Kept kept[SKETCH_COUNT]) {
    uint32_t last_word = 0;
    for (bool is_first = true;; is_first = false) {
        while (at < end && class_of[*at] == IS_SPACE) at++;
        if (at == end) return;
        uint32_t bare = UINT32_MAX, word = UINT32_MAX, pair = last_word;
        const unsigned char *bare_start = at;
        for (; at < end && class_of[*at] != IS_SPACE; at++) {
            if (class_of[*at] == IS_PUNCTUATION) {
                if (at > bare_start) keep(&kept[BARE], bare);
                bare = UINT32_MAX;
                bare_start = at + 1;
            } else {
                bare = with_byte(bare, *at);
            }
            word = with_byte(word, *at);
            pair = with_byte(pair, *at);
        }
        if (at > bare_start) keep(&kept[BARE], bare);
        keep(&kept[WORDS], last_word = word);
        if (!is_first) keep(&kept[PAIRS], pair);
    }
}

PyObject *hash_words(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const unsigned char *text;
    Py_ssize_t size_bytes;
    Kept kept[SKETCH_COUNT] = {0};
    if (!PyArg_ParseTuple(arguments, "y#KKK", &text, &size_bytes, &kept[BARE].bound,
                          &kept[WORDS].bound, &kept[PAIRS].bound))
        return NULL;
    size_t most_words = (size_t)size_bytes / 2 + 1;
    uint32_t *hashes = malloc(SKETCH_COUNT * most_words * sizeof *hashes);
    if (!hashes) return PyErr_NoMemory();
    for (int kind = 0; kind < SKETCH_COUNT; kind++) kept[kind].hashes = hashes + kind * most_words;
    hash_text(text, text + size_bytes, kept);
    Py_ssize_t width = sizeof *hashes;
    PyObject *result = Py_BuildValue("y#y#y#", kept[BARE].hashes, kept[BARE].count * width,
                                     kept[WORDS].hashes, kept[WORDS].count * width,
                                     kept[PAIRS].hashes, kept[PAIRS].count * width);
    free(hashes);
    return result;
}
