"""Gathers rows from the problem's tensors into the buffers, and scatters them back.

A tensor has any strides, and is indexed by time and by the batch's own row. A buffer is indexed by step and by sorted
row. This is the only kernel that knows of the tensors' layouts, or of the reverse direction.
"""

from typing import Any, NamedTuple

from nnbench.impls.numba.recurrent.buffers import ZEROS
from nnbench.impls.numba.recurrent.coding import CODE_TYPES, load_coding
from nnbench.impls.numba.recurrent.limbs import load_operand, store_operand
from nnbench.impls.numba.simd.arithmetic import at_most, mask_tail
from nnbench.impls.numba.simd.control import branch, for_range
from nnbench.impls.numba.simd.host import LANES
from nnbench.impls.numba.simd.memory import load, load_masked, store, store_masked
from nnbench.impls.numba.simd.tracing import Constant, stack_array, traced
from nnbench.impls.numba.simd.values import Operand, Pointer, Value
from nnbench.impls.numba.threads import partition

MIN_STEPS_PER_THREAD = 4  # with fewer, the threads share out each step's rows instead of the steps


class TransferArgs(NamedTuple):
    gathers: Constant[bool]  # from the tensor into the buffer
    tensor: Pointer
    time_stride: int
    row_stride: int
    channel_stride: int
    width: int
    buffer: Pointer
    buffer_row_stride: int
    buffer_vector_stride: int
    buffer_rank_stride: int  # if not 0, each rank takes everything, for a copy of its own
    order: Pointer  # this and the next two are those of a `Microbatch`
    lens: Pointer
    order_stride: int
    step_first_row: Pointer  # this and the next two are those of a `RowRange`
    begin: Pointer
    end: Pointer
    chunk_steps: int  # that one call takes
    total_steps: int
    reverse: int
    adds: int  # to what the tensor holds
    team_size: int
    is_delayed: int = 0  # the rows end together
    rounds: Constant[bool] = False  # to codes, which an f32 tensor then holds the values of
    coding: Pointer = ZEROS.data  # for that, and for a tensor of codes


def load_strided(source: Pointer, stride: int, count: Value) -> Any:
    """Load `count` channels of the tensor. The other lanes are 0."""

    def lane_by_lane() -> Value:
        lanes = stack_array("f32", LANES)
        for_range(0, count, 1, lambda lane: store(lanes + lane, load(source + lane * stride, 1)))
        return mask_tail(load(lanes, LANES), count)

    return branch(stride == 1, lambda: load_masked(source, count, LANES), lane_by_lane)


def store_strided(args: TransferArgs, target: Pointer, count: Value, value: Value) -> None:
    def lane_by_lane() -> None:
        lanes = stack_array("f32", LANES)
        store(lanes, value)
        for_range(0, count, 1, lambda lane: store(target + lane * args.channel_stride, load(lanes + lane, 1)))

    branch(args.channel_stride == 1, lambda: store_masked(target, value, count), lane_by_lane)


def gathered(args: TransferArgs, stored: Value) -> Value:
    """Return the value of what the tensor holds."""
    return load_coding(args.coding).value_of(stored) if args.tensor.element in CODE_TYPES else stored


def scattered(args: TransferArgs, value: Value, stored: Value | None = None) -> Value:
    """Return what the tensor gets for a value, or for its sum with what the tensor holds."""
    holds_codes = args.tensor.element in CODE_TYPES
    if not (holds_codes or args.rounds):
        return value if stored is None else value + stored
    coding = load_coding(args.coding)
    code = coding.code_of(value)
    if stored is not None:  # the codes are added, so their sum has the shift twice
        code = coding.saturate(code + (stored if holds_codes else coding.code_of(stored)))
        coding = coding._replace(shift=2 * coding.shift)
    return code if holds_codes else coding.value_of(code)


@traced
def transfer_row(
    args: TransferArgs, tensor: Pointer, buffer: Pointer, first: Operand, plain: Operand, end: Operand
) -> None:
    """Move the vectors from `first` to `end`. Those before `plain` are contiguous and whole.

    Beyond the width, the buffer gets zeros.
    """

    def plain_vector(vector: Value) -> None:
        in_tensor = tensor + vector * LANES
        in_buffer = buffer + vector * args.buffer_vector_stride
        source = in_tensor if args.gathers else in_buffer
        target = in_buffer if args.gathers else in_tensor
        if source.element == target.element and not args.rounds:
            store(target, load(source, LANES, source.element))
        else:
            store_operand(target, (gathered if args.gathers else scattered)(args, load_operand(source)))

    def general_vector(vector: Value) -> None:
        in_tensor = tensor + vector * LANES * args.channel_stride
        in_buffer = buffer + vector * args.buffer_vector_stride
        count = at_most(args.width - vector * LANES, LANES)
        if args.gathers:
            store_operand(in_buffer, gathered(args, load_strided(in_tensor, args.channel_stride, count)))
        else:
            value = load_operand(in_buffer)
            total = branch(
                args.adds != 0,
                lambda: scattered(args, value, load_strided(in_tensor, args.channel_stride, count)),
                lambda: scattered(args, value),
            )
            store_strided(args, in_tensor, count, total)

    for_range(first, plain, 1, plain_vector)
    for_range(plain, end, 1, general_vector)


def transfer_kernel(args: TransferArgs, chunk_start: int, rank: int) -> None:
    """The ranks share out the steps if there are many, and else the rows.

    Of a lone step or a state they share out the columns, so that each moves the cells that it updates.
    """
    own_buffer = args.buffer + rank * args.buffer_rank_stride
    share = 0 if args.buffer_rank_stride else rank
    shares = 1 if args.buffer_rank_stride else args.team_size
    steps = min(args.chunk_steps, args.total_steps - chunk_start)
    shares_steps = steps >= MIN_STEPS_PER_THREAD * shares
    shares_rows = steps > 1 and not shares_steps
    first_step, end_step = partition(steps, share, shares) if shares_steps else (0, steps)
    vectors = (args.width + (LANES - 1)) // LANES
    first_vector, end_vector = partition(vectors, share, shares) if steps == 1 else (0, vectors)
    plain_vectors = args.width // LANES if args.channel_stride == 1 and not args.adds else 0
    end_plain = min(max(plain_vectors, first_vector), end_vector)
    for step in range(chunk_start + first_step, chunk_start + end_step):
        rows = max(0, args.end[step] - args.begin[step])  # in a delayed schedule, rows begin where others would end
        first_row, end_row = partition(rows, share, shares) if shares_rows else (0, rows)
        for row in range(args.begin[step] + first_row, args.begin[step] + end_row):
            length = args.lens[row * args.order_stride]
            # The steps in which a delayed row waits stand for the times past its length.
            own_step = (step + length) % args.total_steps if args.is_delayed else step
            time = length - 1 - own_step if args.reverse else own_step
            tensor = args.tensor + (time * args.time_stride + args.order[row * args.order_stride] * args.row_stride)
            buffer = own_buffer + (args.step_first_row[step] + row) * args.buffer_row_stride
            transfer_row(args, tensor, buffer, first_vector, end_plain, end_vector)
