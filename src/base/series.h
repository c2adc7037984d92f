/* The constants of the logarithm, the sine and the cosine in f32. A back end repeats the CPU's
 * steps with them, so that normal random numbers have the same bits everywhere. It is C and C++.
 *
 * Each series lists the coefficients of powers of a square, the highest first. */
#ifndef MLA_BASE_SERIES_H
#define MLA_BASE_SERIES_H

/* (2 atanh(s) - 2 s) / s^3 */
#define ATANH_SERIES 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3
/* sin(a) / a, and cos(a) */
#define SINE_SERIES 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1
#define COSINE_SERIES 1.0F / 40320, -1.0F / 720, 1.0F / 24, -1.0F / 2, 1

#define ROOT_OF_HALF_BITS 0x3f3504f3U
/* The first part of log(2) is short enough that its product with an exponent is exact. */
#define LOG_OF_2_HIGH 0x1.62e4p-1F
#define LOG_OF_2_LOW 0x1.7f7d1cp-20F
/* An angle is an integer, of which 2^32 make a whole turn. */
#define RADIANS_PER_STEP (6.28318531F * 0x1p-32F)

#endif
