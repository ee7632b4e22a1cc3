// The serial forms' strided copy: `count` pieces of `width` contiguous elements.
//
// Each width gets a loop of its own with moves of a constant size. A piece's last move overlaps the one before it,
// so no piece ends in a scalar tail.

#define MEMCPY_FROM 2048  // bytes, from which the C library's copy is faster than a loop
#define CACHE_LINE 64  // bytes
#if BIT_COPY
#define LONG_MOVE (CACHE_LINE / SIZE(SRC))
#else
#define LONG_MOVE 16  // the widest vector
#endif

#if BIT_COPY && CPU_BUILTINS
#define MOVE(n, at) __builtin_memcpy(dst + (at), src + (at), (n) * SIZE(SRC))
#elif BIT_COPY
#define MOVE(n, at) for (Index j = (at); j < (at) + (n); j++) dst[j] = src[j]
#else
#define MOVE(n, at) VSTORE(n, CONVERTED(n, VLOAD(n, src + (at)), scale), dst + (at))
#endif
#define FOR_PIECES NO_UNROLL for (; count > 0; count--, src += src_stride, dst += dst_stride)

// Takes the pieces of n to 2n - 1 elements.
#define SHORT_PIECES(n) \
    if (n <= 4 && width == n) { \
        FOR_PIECES MOVE(n, 0); \
    } else if (1 < n && n < LONG_MOVE && width < 2 * n) { \
        FOR_PIECES { \
            MOVE(n, 0); \
            MOVE(n, width - n); \
        } \
    }

BODY copy_pieces(const global Src *src, global Dst *dst, float scale, long width, Index count, long src_stride,
                 long dst_stride) {
    SHORT_PIECES(1)
    else SHORT_PIECES(2)
    else SHORT_PIECES(4)
    else SHORT_PIECES(8)
#if BIT_COPY
    else SHORT_PIECES(16)
    else SHORT_PIECES(32)
    else if (width * SIZE(SRC) >= MEMCPY_FROM) FOR_PIECES MOVE(width, 0);
#endif
    else FOR_PIECES {
        NO_UNROLL for (long at = 0; at < width - LONG_MOVE; at += LONG_MOVE)
            MOVE(LONG_MOVE, at);
        MOVE(LONG_MOVE, width - LONG_MOVE);
    }
}
