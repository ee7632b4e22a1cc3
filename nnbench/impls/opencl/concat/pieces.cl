// For the serial forms: copies `count` pieces of `width` contiguous elements. Moves overlap, so no piece has a tail.

#define LIBRARY_FROM 2048  // bytes, from which the C library's copy is faster than a loop
#if PLAIN
#define LONG_MOVE (64 / SIZE(SRC))
#else
#define LONG_MOVE 16
#endif

#if PLAIN && CPU_BUILTINS
#define MOVE(n, at) __builtin_memcpy(dst + (at), src + (at), (n) * SIZE(SRC))
#elif PLAIN
#define MOVE(n, at) for (Index j = (at); j < (at) + (n); j++) dst[j] = src[j]
#else
#define MOVE(n, at) VSTORE(n, CONVERTED(n, VLOAD(n, src + (at)), scale), dst + (at))
#endif
#define EACH_PIECE _Pragma("unroll 1") for (; count > 0; count--, src += src_step, dst += dst_step)
#define SHORT_PIECES(n) \
    if (n <= 4 && width == n) EACH_PIECE MOVE(n, 0); \
    else if (1 < n && n < LONG_MOVE && width < 2 * n) EACH_PIECE { MOVE(n, 0); MOVE(n, width - n); }

BODY copy_pieces(const global Src *src, global Dst *dst, float scale, long width, Index count, long src_step,
                 long dst_step) {
    SHORT_PIECES(1) else SHORT_PIECES(2) else SHORT_PIECES(4) else SHORT_PIECES(8)
#if PLAIN
    else SHORT_PIECES(16) else SHORT_PIECES(32)
    else if (width * SIZE(SRC) >= LIBRARY_FROM) EACH_PIECE MOVE(width, 0);
#endif
    else EACH_PIECE {
        _Pragma("unroll 1") for (long at = 0; at < width - LONG_MOVE; at += LONG_MOVE) MOVE(LONG_MOVE, at);
        MOVE(LONG_MOVE, width - LONG_MOVE);
    }
}
