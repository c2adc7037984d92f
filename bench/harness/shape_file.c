/* libcsv splits a file into cells. This finds its heading, and checks each cell under that. */
#include "shape_file.h"

#include "options.h"
#include "support.h"

#include <csv.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { REQUIRED = -1, ABSENT = -1 };

typedef struct column {
    const char *name;
    int otherwise; /* the value if the file has no such column, or REQUIRED */
    enum { POSITIVE, NOT_NEGATIVE, FLAG, TYPE, KIND, LENGTHS } holds;
} column;

/* In the order of shape_row.value. */
static const column COLUMNS[SHAPE_KINDS][MOST_VALUES + 1] = {
    [PRODUCTS] = {{"type", 0, TYPE},
                  {"m", REQUIRED, POSITIVE},
                  {"n", REQUIRED, POSITIVE},
                  {"k", REQUIRED, POSITIVE},
                  {"trans_a", 0, FLAG},
                  {"trans_b", 0, FLAG}},
    [LAYERS] = {{"n", 1, POSITIVE},
                {"c_in", REQUIRED, POSITIVE},
                {"h", REQUIRED, POSITIVE},
                {"w", REQUIRED, POSITIVE},
                {"c_out", REQUIRED, POSITIVE},
                {"kh", REQUIRED, POSITIVE},
                {"kw", REQUIRED, POSITIVE},
                {"stride_h", 1, POSITIVE},
                {"stride_w", 1, POSITIVE},
                {"pad_h", 0, NOT_NEGATIVE},
                {"pad_w", 0, NOT_NEGATIVE},
                {"dil_h", 1, POSITIVE},
                {"dil_w", 1, POSITIVE},
                {"groups", 1, POSITIVE},
                {"count", 1, POSITIVE}},
    [TRANSFORMS] = {{"kind", REQUIRED, KIND},
                    {"type", 0, TYPE},
                    {"shape", REQUIRED, LENGTHS},
                    {"batch", 1, POSITIVE}}};

/* ---- Cells ---- */

typedef struct record {
    char **cells;
    int count, filled, line;
} record;

/* The records that are not blank. */
typedef struct sheet {
    record *records, next;
    char delimiter;
    int count, line, last_end;
    int open_quote; /* the line of a quotation mark that is never closed, or 0 */
} sheet;

/* Where commas separate the cells, one inside a number can only separate its thousands. */
static void drop_thousands_commas(char *cell) {
    size_t length = strspn(cell, "0123456789");
    if (length < 1 || length > 3)
        return;
    while (cell[length] == ',' && strspn(cell + length + 1, "0123456789") == 3)
        length += 4;
    for (char *comma; !cell[length] && (comma = strchr(cell, ',')); length--)
        memmove(comma, comma + 1, strlen(comma));
}

static void add_cell(void *bytes, size_t length, void *data) {
    sheet *s = data;
    const char *text = length ? bytes : "";
    s->next.line = s->next.count ? s->next.line : s->line;
    for (size_t i = 0; i < length; i++)
        s->line += text[i] == '\n';
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    char *cell = memcpy(resize(NULL, length + 1, 1), text, length);
    cell[length] = '\0';
    if (s->delimiter == ',')
        drop_thousands_commas(cell);
    s->next.cells = resize(s->next.cells, s->next.count + 1, sizeof cell);
    s->next.cells[s->next.count++] = cell;
    s->next.filled += length > 0;
}

static void free_record(record *r) {
    for (int i = 0; i < r->count; i++)
        free(r->cells[i]);
    free(r->cells);
}

static void end_record(int end, void *data) {
    sheet *s = data;
    s->line +=
        s->next.count || s->last_end != '\r' || end != '\n'; /* libcsv reports both of CR LF */
    s->last_end = end;
    const bool is_comment = s->next.filled == 1 && s->next.cells[0][0] == '#';
    if (s->next.filled && !is_comment) {
        s->records = resize(s->records, s->count + 1, sizeof s->next);
        s->records[s->count++] = s->next;
    } else {
        free_record(&s->next);
    }
    s->next = (record){0};
}

static sheet split(const char *text, char delimiter) {
    sheet s = {.delimiter = delimiter, .line = 1};
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, delimiter);
    if (csv_parse(&parser, text, strlen(text), add_cell, end_record, &s) != strlen(text))
        fail("%s", csv_strerror(csv_error(&parser)));
    /* A quotation mark that is never closed would take the following rows into its cell. */
    csv_set_opts(&parser, CSV_REPALL_NL | CSV_STRICT | CSV_STRICT_FINI);
    if (csv_fini(&parser, add_cell, end_record, &s) != 0)
        s.open_quote = s.line;
    free_record(&s.next);
    csv_free(&parser);
    return s;
}

static void free_sheet(sheet *s) {
    for (int i = 0; i < s->count; i++)
        free_record(&s->records[i]);
    free(s->records);
}

/* ---- Headings ---- */

typedef struct heading {
    const record *record;
    shape_kind kind;
    int set, name, place[MOST_VALUES]; /* of each column among the cells, or ABSENT */
    int known;                         /* how many of them there are */
} heading;

/* Whatever the case, and with a space or a hyphen for an underscore. */
static bool is_named(const char *cell, const char *name) {
    for (; *name; cell++, name++)
        if (tolower((unsigned char)*cell) != *name &&
            !(*name == '_' && (*cell == ' ' || *cell == '-')))
            return false;
    return !*cell;
}

static int find(heading *h, const char *name) {
    for (int i = 0; i < h->record->count; i++)
        if (is_named(h->record->cells[i], name)) {
            h->known++;
            return i;
        }
    return ABSENT;
}

/* Reads a record as the heading that it resembles most. */
static heading as_heading(const record *r) {
    heading best = {0};
    for (shape_kind kind = 0; kind < SHAPE_KINDS; kind++) {
        heading h = {r, .kind = kind};
        h.set = find(&h, "set");
        h.name = find(&h, "name");
        for (int i = 0; COLUMNS[kind][i].name; i++)
            h.place[i] = find(&h, COLUMNS[kind][i].name);
        best = !best.record || h.known > best.known ? h : best;
    }
    return best;
}

/* A row of data may have cells that read as names, such as an N, but then it has a number too. */
static bool is_heading(const record *r) {
    const int known = as_heading(r).known;
    bool has_number = false;
    for (int i = 0; i < r->count; i++)
        has_number |= *r->cells[i] && !r->cells[i][strspn(r->cells[i], "0123456789.x")];
    return known >= 5 || (known >= 2 && !has_number);
}

/* A column of notes does no harm. But if one of ours is missing, it may be that one, misspelt. */
static void check_heading(const char *path, const heading *h) {
    const record *r = h->record;
    const char *unknown = NULL;
    for (int i = 0; i < r->count; i++) {
        int place = is_named(r->cells[i], "set")    ? h->set
                    : is_named(r->cells[i], "name") ? h->name
                                                    : ABSENT;
        for (int c = 0; COLUMNS[h->kind][c].name; c++)
            place = is_named(r->cells[i], COLUMNS[h->kind][c].name) ? h->place[c] : place;
        if (place != ABSENT && place != i)
            fail("line %d of '%s': the heading has the column '%s' twice", r->line, path,
                 r->cells[i]);
        unknown = place == ABSENT && *r->cells[i] && !unknown ? r->cells[i] : unknown;
    }
    for (int c = 0; COLUMNS[h->kind][c].name; c++) {
        const column *wanted = &COLUMNS[h->kind][c];
        if (h->place[c] == ABSENT && unknown)
            fail("line %d of '%s': the heading has an unknown column '%s' and no column '%s'; "
                 "rename or remove the one, or add the other",
                 r->line, path, unknown, wanted->name);
        if (h->place[c] == ABSENT && wanted->otherwise == REQUIRED)
            fail("line %d of '%s': the heading has no column '%s'", r->line, path, wanted->name);
    }
}

/* ---- Values ---- */

/* Each returns a negative number for a bad cell. */
static int index_of(const char *cell, const char *const *names) {
    for (int i = 0; names[i]; i++)
        if (strcasecmp(cell, names[i]) == 0)
            return i;
    return -1;
}

/* A spreadsheet may show 64 as 64.0, 64,00 or 6.4E+01. But 1.000 is one in some countries and a
 * thousand in others, so it is refused. */
static int whole_number(const char *cell) {
    const char *mark = cell + strspn(cell, "0123456789");
    const size_t zeros = *mark == '.' || *mark == ',' ? strspn(mark + 1, "0") : 0;
    char *end;
    const double value = strtod(cell, &end);
    const bool ends = !*mark || (zeros && zeros != 3 && !mark[1 + zeros]) ||
                      (strpbrk(mark, "eE") && !strpbrk(mark, "xX") && !*end);
    return mark != cell && ends && value <= INT_MAX && value == (int)value ? (int)value : -1;
}

static int flag(const char *cell) {
    static const char *const names[] = {"false", "true", "no", "yes", "n", "t", NULL};
    const int number = whole_number(cell);
    return number == 0 || number == 1 ? number : index_of(cell, names) % 2;
}

static int lengths(const char *cell, shape_row *row) {
    int size[3] = {whole_number(cell)};
    const int rank = size[0] > 0 ? 1 : parse_integers(cell, "xX", 1, INT_MAX, size, COUNT(size));
    char *end = row->lengths;
    for (int axis = 0; axis < rank; axis++)
        end += sprintf(end, axis ? "x%d" : "%d", size[axis]);
    return rank - 1;
}

static const char *cell_at(const record *r, int place) {
    return place != ABSENT && place < r->count ? r->cells[place] : "";
}

static int value_of(const column *c, const char *cell, shape_row *row) {
    static const char *const rules[] = {
        [POSITIVE] = "a whole number from 1 to 2147483647, in plain digits",
        [NOT_NEGATIVE] = "a whole number from 0 to 2147483647, in plain digits",
        [FLAG] = "0 or 1",
        [TYPE] = "f32 or f64",
        [KIND] = "c2c, r2c or c2r",
        [LENGTHS] = "one to three lengths in plain digits, such as 1024 or 64x64"};
    int value = -1;
    switch (c->holds) {
    case POSITIVE:
    case NOT_NEGATIVE:
        value = whole_number(cell);
        break;
    case FLAG:
        value = flag(cell);
        break;
    case TYPE:
        value = index_of(cell, TYPE_NAMES);
        break;
    case KIND:
        value = index_of(cell, KIND_NAMES);
        break;
    case LENGTHS:
        value = lengths(cell, row);
        break;
    }
    if (value < (c->holds == POSITIVE))
        fail("line %d of '%s': column %s has '%s', but must have %s", row->line, row->path, c->name,
             cell, rules[c->holds]);
    return value;
}

static void read_label(const shape_row *row, const char *name, const char *cell, char *label,
                       int longest) {
    if (strlen(cell) > (size_t)longest || strpbrk(cell, "\r\n"))
        fail("line %d of '%s': column %s has '%.200s', but must have one line of at most %d bytes",
             row->line, row->path, name, cell, longest);
    memcpy(label, cell, strlen(cell) + 1);
}

static shape_row read_row(const char *path, const heading *h, const record *r) {
    shape_row row = {h->kind, path, .line = r->line};
    for (int i = h->record->count; i < r->count; i++)
        if (*r->cells[i])
            fail("line %d of '%s': cell %d has '%s', but the heading has only %d columns", r->line,
                 path, i + 1, r->cells[i], h->record->count);
    read_label(&row, "set", *cell_at(r, h->set) ? cell_at(r, h->set) : "custom", row.set,
               LONGEST_SET);
    read_label(&row, "name", cell_at(r, h->name), row.name, LONGEST_NAME);
    for (int i = 0; COLUMNS[h->kind][i].name; i++) {
        const column *c = &COLUMNS[h->kind][i];
        row.value[i] =
            h->place[i] == ABSENT ? c->otherwise : value_of(c, cell_at(r, h->place[i]), &row);
    }
    return row;
}

/* ---- Files ---- */

static char *read_text(const char *path) {
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t capacity = 0;
    const ssize_t length = file ? getdelim(&text, &capacity, '\0', file) : -1;
    if (!file || ferror(file))
        fail("cannot read '%s': %s", path, strerror(errno));
    fclose(file);
    if (length <= 0)
        fail("'%s' is empty", path);
    if (!text[length - 1])
        fail("'%s' is not text in UTF-8; save it as CSV", path);
    return text;
}

static int first_heading(const sheet *s) {
    int i = 0;
    while (i < s->count && !is_heading(&s->records[i]))
        i++;
    return i;
}

/* The delimiter is the one under which the file has a heading. */
static sheet read_sheet(const char *path) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *text = read_text(path);
    const size_t skipped = strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
        sheet s = split(text + skipped, *delimiter);
        if (first_heading(&s) < s.count) {
            free(text);
            return s;
        }
        free_sheet(&s);
    }
    fail("'%s' has no heading; line 1 must name the columns, such as "
         "set,name,type,m,n,k,trans_a,trans_b or set,kind,type,shape,batch or "
         "set,name,n,c_in,h,w,c_out,kh,kw",
         path);
}

void read_shape_file(const char *path, shape_table *table) {
    sheet s = read_sheet(path);
    if (s.open_quote)
        fail("line %d of '%s' has a quotation mark that is never closed", s.open_quote, path);
    const int first = first_heading(&s), before = table->count;
    heading h = as_heading(&s.records[first]);
    for (int i = 0; i < s.count; i++) {
        const record *r = &s.records[i];
        if (i < first && r->filled >= h.known) { /* a title has fewer cells */
            fail("line %d of '%s' comes before the heading, which is line %d", r->line, path,
                 h.record->line);
        } else if (is_heading(r)) { /* files that were joined have several */
            h = as_heading(r);
            check_heading(path, &h);
        } else if (i > first) {
            table->rows = resize(table->rows, table->count + 1, sizeof *table->rows);
            table->rows[table->count++] = read_row(path, &h, r);
        }
    }
    if (table->count == before)
        fail("'%s' has no row under its heading", path);
    free_sheet(&s);
}
