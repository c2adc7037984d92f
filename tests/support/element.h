/* All that the tests know about element types. A new type is one more row in element.c. */
#ifndef TESTS_ELEMENT_H
#define TESTS_ELEMENT_H

#include <mulacc/mulacc.h>

typedef struct {
    const char *name;
    int64_t bytes;        /* 0 for 4 bits, which have no load or store */
    mulacc_type sum_type; /* in which products of this type are summed and finished */
    double roundoff;      /* the largest relative error of one rounding; 0 for integers */
    double min_subnormal, min_normal, max;
    double (*load)(const void *element); /* at any alignment; a double holds every type exactly */
    void (*store)(void *element, double value);
} element_type;

const element_type *element_of(mulacc_type type);

/* To nearest even in a float type. */
double rounded_to(mulacc_type type, double value);

/* Of an integer type. */
double least_code(mulacc_type type);

/* The types that a product may have throughout. */
enum { FLOAT_TYPES = 2 };
extern const mulacc_type float_types[FLOAT_TYPES];

#endif
