/* Wisdom. Plans need none, but a program writes its file again from what it imported, and FFTW may
 * have spent hours on that file. So every import is kept, and every export gives it back.
 *
 * FFTW writes one list: a heading with its version and a hash of its solvers, and then an entry in
 * parentheses for each problem. It reads only the first list of a file, and only if the heading is
 * its own and every entry is well formed. So lists with one heading are merged, and any others are
 * kept apart, behind them. */
#include <ctype.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/fftw/shim.h"
#include "runtime/os/os.h"

#if REAL_BITS == 64
#define TAG "fftw_wisdom"
#define SYSTEM_FILE "/etc/fftw/wisdom"
#else
#define TAG "fftwf_wisdom"
#define SYSTEM_FILE "/etc/fftw/wisdomf"
#endif

/* What is exported when nothing was imported. */
#define NO_WISDOM "(mulacc)"

/* Lists are exported in this order, and then in that of their imports. */
enum origin { FROM_PROGRAM, FROM_SYSTEM, NOT_FROM_FFTW, ORIGINS };

struct list {
    struct list *next;
    enum origin origin;
    char *text;    /* from its opening parenthesis to its closing one */
    void *entries; /* a search tree of their copies, filled at the first merge */
};

static struct list *lists;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void FFTW(forget_wisdom)(void) {
    pthread_mutex_lock(&lock);
    for (struct list *l; (l = lists); free(l)) {
        lists = l->next;
        tdestroy(l->entries, free);
        free(l->text);
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Import ---- */

/* Reads one whole list and no more, as a caller may go on reading after it. NULL if there is none.
 */
static char *read_list(int (*read)(void *data), void *data) {
    int letter = read(data);
    while (letter > 0 && isspace((unsigned char)letter))
        letter = read(data);
    char *text = NULL;
    size_t length;
    FILE *stream = letter == '(' ? open_memstream(&text, &length) : NULL;
    if (!stream)
        return NULL;
    int64_t depth = 0;
    while (letter > 0 && fputc(letter, stream) != EOF &&
           (depth += (letter == '(') - (letter == ')')))
        letter = read(data);
    if (fclose(stream) == 0 && letter == ')' && depth == 0)
        return text;
    free(text);
    return NULL;
}

static const char *after_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

static size_t heading_length(const char *list) {
    size_t length = 1 + strcspn(list + 1, "()");
    while (isspace((unsigned char)list[length - 1]))
        length--;
    return length;
}

static size_t entry_length(const char *entry) { return strcspn(entry, ")") + 1; }

/* sscanf takes the length of its whole input, so it gets a copy of one part. */
static bool matches(const char *part, size_t length, const char *format) {
    char copy[256] = "";
    int used = -1;
    if (length < sizeof copy)
        (void)sscanf(memcpy(copy, part, length), format, &used);
    return used == (int)length;
}

static bool is_from_fftw(const char *list) {
    const char *at = list + heading_length(list);
    if (!matches(list, at - list, "(%*s " TAG " #x%*x #x%*x #x%*x #x%*x%n"))
        return false;
    for (; *(at = after_blanks(at)) == '('; at += entry_length(at))
        if (!matches(at, entry_length(at),
                     "(%*[^ ()] %*d #x%*x #x%*x #x%*x #x%*x #x%*x #x%*x #x%*x )%n"))
            return false;
    return *at == ')';
}

static bool is_for_another_precision(const char *list) {
    const size_t length = heading_length(list);
    return memmem(list, length, "_wisdom", strlen("_wisdom")) &&
           !memmem(list, length, TAG, strlen(TAG));
}

static int compare(const void *a, const void *b) { return strcmp(a, b); }

/* Adds the entries of `text` to the tree. With `end`, it appends the new ones there. */
static bool add_entries(void **tree, const char *text, char **end) {
    for (const char *at = text; (at = strchr(at + 1, '('));) {
        char *entry = strndup(at, entry_length(at));
        char *const *found = entry ? tsearch(entry, tree, compare) : NULL;
        const bool is_new = found && *found == entry;
        if (is_new && end)
            *end += sprintf(*end, "  %s\n", entry);
        if (!is_new)
            free(entry);
        if (!found)
            return false;
    }
    return true;
}

static bool merge(struct list *l, const char *text) {
    /* An entry is far longer than the three blanks that it may gain. */
    const size_t length = strlen(l->text);
    char *longer = realloc(l->text, length + 2 * strlen(text));
    if (!longer)
        return false;
    l->text = longer;
    char *end = longer + length - 1;
    const bool merged = (l->entries || add_entries(&l->entries, l->text, NULL)) &&
                        add_entries(&l->entries, text, &end);
    memcpy(end, ")", sizeof ")");
    return merged;
}

static bool belongs_to(const struct list *l, const char *text, enum origin origin) {
    if (origin == NOT_FROM_FFTW || l->origin == NOT_FROM_FFTW)
        return strcmp(l->text, text) == 0;
    const size_t length = heading_length(text);
    return heading_length(l->text) == length && memcmp(l->text, text, length) == 0;
}

static bool keep(const char *text, enum origin origin) {
    struct list **at = &lists;
    while (*at && !belongs_to(*at, text, origin))
        at = &(*at)->next;
    if (*at) {
        (*at)->origin = origin < (*at)->origin ? origin : (*at)->origin;
        return origin == NOT_FROM_FFTW || merge(*at, text);
    }
    char *copy = strdup(text);
    if (copy && (*at = malloc(sizeof **at)))
        **at = (struct list){.origin = origin, .text = copy};
    else
        free(copy);
    return *at;
}

static bool import_list(int (*read)(void *data), void *data, enum origin origin) {
    char *text = read_list(read, data);
    bool imported = text && !is_for_another_precision(text);
    if (imported && strcmp(text, NO_WISDOM) != 0) {
        pthread_mutex_lock(&lock);
        imported = keep(text, is_from_fftw(text) ? origin : NOT_FROM_FFTW);
        pthread_mutex_unlock(&lock);
    }
    free(text);
    return imported;
}

/* For a source that nobody else reads, and which an export may have left with several lists. */
static bool import_lists(int (*read)(void *data), void *data, enum origin origin) {
    bool imported = false;
    while (import_list(read, data, origin))
        imported = true;
    return imported;
}

static int read_file(void *file) { return fgetc(file); }

static int read_string(void *data) {
    const char **text = data;
    return **text ? (unsigned char)*(*text)++ : EOF;
}

static bool import_path(const char *path, enum origin origin) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const bool imported = import_lists(read_file, file, origin);
    fclose(file);
    return imported;
}

int FFTW(import_wisdom)(int (*read)(void *data), void *data) {
    return import_list(read, data, FROM_PROGRAM);
}
MULACC_API int FFTW(import_wisdom_from_file)(FILE *file) {
    return import_list(read_file, file, FROM_PROGRAM);
}
MULACC_API int FFTW(import_wisdom_from_string)(const char *text) {
    return import_lists(read_string, &text, FROM_PROGRAM);
}
MULACC_API int FFTW(import_wisdom_from_filename)(const char *path) {
    return import_path(path, FROM_PROGRAM);
}
int FFTW(import_system_wisdom)(void) { return import_path(SYSTEM_FILE, FROM_SYSTEM); }

/* ---- Export ---- */

static void write_line(const char *text, void (*write)(char letter, void *data), void *data) {
    for (; *text; text++)
        write(*text, data);
    write('\n', data);
}

/* It allocates nothing, since it could not report a failure. */
void FFTW(export_wisdom)(void (*write)(char letter, void *data), void *data) {
    pthread_mutex_lock(&lock);
    for (enum origin origin = 0; origin < ORIGINS; origin++)
        for (const struct list *l = lists; l; l = l->next)
            if (l->origin == origin)
                write_line(l->text, write, data);
    if (!lists)
        write_line(NO_WISDOM, write, data);
    pthread_mutex_unlock(&lock);
}

static void write_file(char letter, void *file) { fputc(letter, file); }

MULACC_API void FFTW(export_wisdom_to_file)(FILE *file) { FFTW(export_wisdom)(write_file, file); }

static bool export_and_close(FILE *file) {
    FFTW(export_wisdom)(write_file, file);
    const bool failed = ferror(file);
    return fclose(file) == 0 && !failed;
}

static char *export_text(void) {
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (stream && export_and_close(stream))
        return text;
    free(text);
    return NULL;
}

MULACC_API char *FFTW(export_wisdom_to_string)(void) { return export_text(); }

/* FFTW would replace the file by what it has learnt. With nothing to put there, we leave it. */
MULACC_API int FFTW(export_wisdom_to_filename)(const char *path) {
    char *text = export_text();
    const bool exported = text && mla_os_write_file(path, text, strcmp(text, NO_WISDOM "\n") != 0);
    free(text);
    return exported;
}
