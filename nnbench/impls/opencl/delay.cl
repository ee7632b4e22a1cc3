// Keeps a GPU waiting for a few cycles a round, while the host queues the launches that are to be timed.
kernel void delay(global uint *out, int rounds) {
    uint value = rounds;
    _Pragma("unroll 1") for (int round = 0; round < rounds; round++)
        value = value * value + 1;
    *out = value;
}
