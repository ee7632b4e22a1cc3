// Codes and their values, on WIDTH lanes at once, in the static and the dynamic scheme of docs/int8.md.
//
// The recurrence keeps values in f32. Each product encodes its own copy of the operand, less a zero point, so the sums
// need no correction for that. These differences lie within -255 and 255, where s16 and f16 are exact.

typedef VECTOR(int, WIDTH) Ints;

// A code is the rounded scale * value + shift, from least to greatest. A product takes it less `zero`, and multiplies
// its sums by `step`.
typedef struct { float scale, shift; int least, greatest, zero; float step; } Coding;

// The dynamic scheme has levels, and the static one a fixed coding. scheme.py fills this.
typedef struct { Coding fixed; int levels; float least_step; } Scheme;

INLINE Ints code_of(Coding coding, Floats values) {
    return ROUND_SMALL(WIDTH, coding.scale * values + coding.shift, coding.least, coding.greatest);
}

INLINE Floats value_of(Coding coding, Ints codes) {
    return (CONVERT(float, WIDTH, codes) - coding.shift) / coding.scale;
}

// `reach` is how far an operand extends below zero, and above it.
INLINE Coding coding_within(Scheme scheme, float2 reach) {
    int last = scheme.levels - 1;
    float step = max((reach.x + reach.y) / last, scheme.least_step);
    float scale = step > 0.0f ? 1.0f / step : 0.0f;
    int zero = round_within1(reach.x * scale, 0, last);
    Coding coding = {scale, 0.0f, -zero, last - zero, 0, step};
    return coding;
}

// The rows that share a range must be at one time. So under the dynamic scheme a reverse pass starts at the last time
// for all rows, and a short row first takes its steps past its length.
INLINE int step_of_row(const Layer p, Scheme scheme, int direction, int step, int length) {
    return scheme.levels && (p.reversed >> direction & 1) ? (step + length) % p.steps : step;
}

// What a product takes in one direction: the rows of one step, or with ALL_TIMES those of x, time by time.
#define ALL_TIMES (-1)
typedef struct { global const float *values; long pitch; int width, direction, step; } Operand;

INLINE int row_count(const Layer p, Operand operand) { return operand.step == ALL_TIMES ? p.steps * p.rows : p.rows; }

// The width of a row that lies within its length, and else 0.
INLINE int live_width(const Layer p, global const int *lens, Scheme scheme, Operand operand, int row) {
    int length = length_of(p, lens, row % p.rows);
    int step = row / p.rows;
    if (operand.step != ALL_TIMES) step = step_of_row(p, scheme, operand.direction, operand.step, length);
    return step < length ? operand.width : 0;
}

constant int LANES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

#define FOR_OWN_VECTORS(width) for (int k = get_local_id(0) * WIDTH; k < (width); k += GROUP * WIDTH)

// Rows are padded to whole vectors, with any values.
INLINE Floats load_within(Operand operand, int row, int k, int width) {
    if (k >= width) return 0.0f;
    Floats values = LOAD_ALIGNED(f32, WIDTH, operand.values + row * operand.pitch + k);
    return VLOAD(WIDTH, LANES) < width - k ? values : (Floats)0.0f;
}

// The reach of this work-item's part of every `stride`th row, from `first` on.
INLINE float2 measure_rows(const Layer p, global const int *lens, Scheme scheme, Operand operand, int first,
                           int stride) {
    Floats least = 0.0f;
    Floats greatest = 0.0f;
    for (int row = first; row < row_count(p, operand); row += stride) {
        int width = live_width(p, lens, scheme, operand, row);
        FOR_OWN_VECTORS(width) {
            Floats values = load_within(operand, row, k, width);
            least = values < least ? values : least;
            greatest = values > greatest ? values : greatest;
        }
    }
    float lanes[2][WIDTH];
    VSTORE(WIDTH, -least, lanes[0]);
    VSTORE(WIDTH, greatest, lanes[1]);
    float2 reach = 0.0f;
    UNROLL for (int lane = 0; lane < WIDTH; lane++) reach = max(reach, (float2)(lanes[0][lane], lanes[1][lane]));
    return reach;
}

// What a product multiplies. Past `width` the weights are zeros.
INLINE Ints operand_codes(Coding coding, Operand operand, int row, int k, int width) {
    return code_of(coding, load_within(operand, row, k, width)) - coding.zero;
}

#if !TILED
// For the vector route, a row of codes is s16, and has its step in the last of its `pitch` words.
#define STEP_OF(row, pitch) (row)[(pitch) - 1]

INLINE void encode_row(Coding coding, Operand operand, int row, int width, global float *codes, long pitch) {
    FOR_OWN_VECTORS(operand.width) {
        Ints own = operand_codes(coding, operand, row, k, width);
        *(global VECTOR(short, WIDTH) *)((global short *)codes + k) = CONVERT(short, WIDTH, own);
    }
    STEP_OF(codes, pitch) = coding.step;
}
#endif
