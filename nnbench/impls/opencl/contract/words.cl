// The running total of batches.cl for `any` and `all`, and for `max` and `min` of 16-bit floats.
//
// These need no wider type than the elements have. So they work on whole words, each of which holds up to four
// elements, and only the last vector is widened.

#if WIDTH * SIZE(SRC) == 16
#define WORDS 4
#elif WIDTH * SIZE(SRC) == 8
#define WORDS 2
#else
#define WORDS 1
#endif
typedef VECTOR(uint, WORDS) Running;

#if LOGICAL
#define IS_ALL IDENTITY
#define FIRST_RUNNING ((Running)(IS_ALL ? ~0u : 0u))
#define TOP_BITS (SIZE(SRC) == 1 ? 0x80808080u : SIZE(SRC) == 2 ? 0x80008000u : 0x80000000u)

// `all` needs the same bit set in each true element. Adding carries any lower bit into the top one, which by itself
// is true only in an integer. The bit is then moved out of the sign's place.
INLINE Running to_words(SrcVector loaded) {
    Running words = AS(uint, WORDS, loaded);
    Running is_true = (words & ~TOP_BITS) + ~TOP_BITS | (EXACT ? words : (Running)0);
    return IS_ALL ? (is_true & TOP_BITS) >> 1 : words;
}

INLINE uint combine_words(uint a, uint b) { return IS_ALL ? a & b : a | b; }
#else
#define FIRST_RUNNING AS(uint, WORDS, NARROW(SRC, WIDTH, (Mapped)INITIAL))
#define to_words(loaded) AS(uint, WORDS, loaded)

INLINE uint combine_words(uint a, uint b) {
    asm(PAIR_INSTRUCTION " %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}
#endif

// Returns the bits of a vector's word that belong to the lanes from number `first` on.
INLINE uint lanes_from(Index first, int word) {
    int lanes_before = MIN_OF(MAX_OF(first, 0), WIDTH);
    return bits_from(CHAR_BIT * SIZE(SRC) * lanes_before, word);
}

INLINE Running accumulate(Running running, SrcVector loaded, Step step, Norm norm) {
    LANES(uint, WORDS) before = {running};
    LANES(uint, WORDS) more = {to_words(loaded)};
    LANES(uint, WORDS) after;
    UNROLL for (int j = 0; j < WORDS; j++)
        after.lane[j] = combine_words(before.lane[j], more.lane[j]);
    if (is_cut(step)) {
        UNROLL for (int j = 0; j < WORDS; j++) {
            uint in_run = lanes_from(-step.position, j) & ~lanes_from(step.run_length - step.position, j);
            after.lane[j] = after.lane[j] & in_run | before.lane[j] & ~in_run;
        }
    }
    return after.all;
}

INLINE Total total_of(Running running, Norm norm) {
#if ROWS  // all words become the same, so the compiler widens only one
    LANES(uint, WORDS) words = {running};
    UNROLL for (int j = 1; j < WORDS; j++)
        words.lane[0] = combine_words(words.lane[0], words.lane[j]);
    return PASTE(reduce_lanes, WIDTH)(map(AS(STORED(SRC), WIDTH, (Running)words.lane[0]), norm));
#else
    return map(AS(STORED(SRC), WIDTH, running), norm);
#endif
}
