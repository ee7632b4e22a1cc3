// Between the static scheme's tensors, which hold codes or f32, and the values that the recurrence works on.

enum { U8 = BF16 + 1, S8 };  // further types of a View

#define LOAD_ANY(n, tensor, type, at) \
    ((type) == F32  ? LOAD(f32, n, (global const float *)(tensor) + (at)) \
     : (type) == U8 ? LOAD(u8, n, (global const uchar *)(tensor) + (at)) \
                    : LOAD(s8, n, (global const char *)(tensor) + (at)))

// The codes of that many channels from `at` on. An absent tensor has the value 0.
INLINE Ints read_codes(Coding coding, global const void *tensor, const View view, ulong at, int count) {
    if (!tensor) return code_of(coding, 0.0f);
    Floats read;
    if (view.channel == 1 && count == WIDTH) {
        read = LOAD_ANY(WIDTH, tensor, view.type, at);
    } else {
        float lanes[WIDTH] = {0};
        for (int lane = 0; lane < count; lane++)
            lanes[lane] = LOAD_ANY(1, tensor, view.type, at + wide_product(lane, view.channel));
        read = VLOAD(WIDTH, lanes);
    }
    return view.type == F32 ? code_of(coding, read) : CONVERT(int, WIDTH, read);
}

// Writes the values to a tensor of f32, and the codes to any other.
INLINE void write_either(Floats values, Ints codes, global void *tensor, const View view, ulong at, int count) {
    global float *floats = (global float *)tensor + at;
    global uchar *bytes = (global uchar *)tensor + at;
    if (view.channel == 1 && count == WIDTH) {
        if (view.type == F32) VSTORE(WIDTH, values, floats);
        else VSTORE(WIDTH, CONVERT(uchar, WIDTH, codes & UCHAR_MAX), bytes);
        return;
    }
    int lanes[WIDTH];
    VSTORE(WIDTH, view.type == F32 ? AS(int, WIDTH, values) : codes, lanes);
    for (int lane = 0; lane < count; lane++) {
        if (view.type == F32) floats[wide_product(lane, view.channel)] = as_float(lanes[lane]);
        else bytes[wide_product(lane, view.channel)] = lanes[lane];
    }
}

// out = the codes of a, or their values. If `sums`, a has two directions, whose codes are added within `lens`.
// A group takes the channels of one time, row and direction.
kernel void convert(const Scheme scheme, global void *out, const View out_view, global const void *a, const View a_view,
                    int sums, global const int *lens, int rows, int directions, int channels) {
    long group = get_group_id(0);
    int direction = group % directions;
    int row = group / directions % rows;
    int time = group / directions / rows;
    Coding coding = scheme.fixed;
    Coding of_sum = coding;
    of_sum.shift *= 2.0f;
    bool is_past = sums && lens && time >= lens[row];
    FOR_OWN_VECTORS(channels) {
        int count = min(WIDTH, channels - k);
        ulong at = place_in(a_view, time, row, direction, k);
        Ints codes = read_codes(coding, a, a_view, at, count);
        if (sums && !is_past) {
            codes += read_codes(coding, a, a_view, at + a_view.direction, count);
            codes = clamp(codes, (Ints)coding.least, (Ints)coding.greatest);
        }
        Floats values = is_past ? (Floats)0.0f : value_of(sums ? of_sum : coding, codes);
        write_either(values, codes, out, out_view, place_in(out_view, time, row, direction, k), count);
    }
}
