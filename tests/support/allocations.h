/* Counts the executable's allocations, the library's among them, and makes them fail. */
#ifndef TESTS_ALLOCATIONS_H
#define TESTS_ALLOCATIONS_H

/* Counts afresh, and makes those numbered `first` to `last` fail. The first is number 1. */
void fail_allocations(int first, int last);

/* Counts afresh, and lets all succeed. */
void count_allocations(void);

int allocation_count(void);

/* How many more blocks have been allocated than freed. */
long blocks_in_use(void);

#endif
