/* One public header, as C, with nothing before it. */
#include HEADER
