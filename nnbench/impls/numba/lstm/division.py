"""How the work of a problem is cut up: among threads, and into pieces that fit a core's cache."""

from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.lstm.products import MOST_ROWS
from nnbench.impls.numba.lstm.tiles import Engine, engine_for, vector_engine
from nnbench.impls.numba.simd.amx import TILE_BYTES, TILE_ROWS
from nnbench.impls.numba.simd.host import CORE_CACHE, LANES
from nnbench.impls.numba.threads import THREADS
from nnbench.tensors.layout import ceil_div, round_up

# Rough costs in cycles, which only have to rank the ways of dividing.
NEAR_BYTES, FAR_BYTES = 32, 12  # read per cycle from a core's own cache, and from beyond it
MEETING = 700  # of a team after a phase, for each doubling of its size
HANDING_OVER = 5000  # to the pool's other threads
UPDATE = 60  # of a vector of cells
STAGE = 500  # for its calls, and the wait for its update

ROOM = CORE_CACHE * 3 // 4  # for weights
STAGES = (2, 3, 4)  # with four, a step reads 5/8 of R; more would come no lower than half
CHUNK_ROWS = 256
BAND = 6  # steps of one row, which fill a tile


class Division(NamedTuple):
    """Each direction of each group of rows is a pass. A team does one at a time, sharing out each stage's cells."""

    groups: int
    teams: int
    members: int
    stages: int
    chunk: int  # the steps that the buffers hold
    band: int  # the steps of one product with W

    @property
    def pieces(self) -> int:
        """Into which that product is cut."""
        return self.band if self.band < self.chunk else 1


def arithmetic_cycles(engine: Engine, rows: int, size: float) -> float:
    """For weights of that many bytes."""
    if engine.on_vectors:
        widening = 0 if engine.weights == "f32" else 0.5
        return size / engine.weight_bytes * (rows + widening) / (2 * LANES)
    return size * ceil_div(rows, TILE_ROWS) / TILE_BYTES


def reading_cycles(size: float, near: float) -> float:
    return min(size, near) / NEAR_BYTES + max(0, size - near) / FAR_BYTES


def product_cycles(engine: Engine, rows: int, size: float, near: float = ROOM) -> float:
    """At most `near` bytes of the weights are found in the core's cache."""
    arithmetic, reading = arithmetic_cycles(engine, rows, size), reading_cycles(size, near)
    return max(arithmetic, reading) + min(arithmetic, reading) / 4  # they overlap, but not wholly


def is_bound_by_reading(engine: Engine, rows: int, size: int) -> bool:
    """Clearly so. The matrix unit is set up anew for each number of rows, which only far reads make up for."""
    if not engine.on_vectors:
        return 2 * rows <= TILE_ROWS and size > ROOM
    return reading_cycles(size, ROOM) > 1.3 * arithmetic_cycles(engine, rows, size)


def staged_cycles(engine: Engine, rows: int, size: int, stages: int) -> float:
    """Of weights that do not fit the cache, it keeps only those of the stage at which the steps turn round."""
    sides, own = size * (stages - 1) / (2 * stages), size / stages
    near_sides, near_own = (sides, own) if size <= ROOM else (0, min(own / stages, ROOM))
    return product_cycles(engine, 2 * rows, sides, near_sides) + product_cycles(engine, rows, own, near_own)


def step_cycles(p: Lstm, rows: int, members: int) -> tuple[float, int]:
    """With the best number of stages, and that number."""
    engine, vectors, projects = engine_for(p.dt, rows), ceil_div(p.dhc, LANES * members), "proj" in p.with_
    size = vectors * LANES * (4 * p.sic + projects * p.dic) * engine.weight_bytes
    phases, meeting = 1 + projects + ("ln" in p.with_), MEETING * members.bit_length() * (members > 1)
    exchange = rows * p.dhc * engine.weight_bytes / FAR_BYTES * (members > 1)
    fixed = UPDATE * vectors * rows + phases * (meeting + exchange)
    choices = [(fixed + product_cycles(engine, rows, size), 1)]
    if phases == 1 and p.t > 1 and is_bound_by_reading(engine, rows, size):
        choices += [(fixed + staged_cycles(engine, rows, size, n) + (n - 1) * (STAGE + meeting), n) for n in STAGES]
    return min(choices)


def cycles(p: Lstm, groups: int, teams: int, members: int) -> float:
    rows, width = ceil_div(p.mb, groups), (p.slc + (p.l - 1) * p.input_width(1)) / p.l
    engine, columns = engine_for(p.dt, rows * p.t), 4 * LANES * ceil_div(p.dhc, LANES * members)
    inputs = product_cycles(engine, rows * p.t, columns * width * engine.weight_bytes)
    inputs += p.t * rows * width * engine_for(p.dt, rows).weight_bytes / FAR_BYTES  # every member reads them all
    rounds = ceil_div(groups * (2 if p.dir == "bi" else 1), teams)
    return rounds * (p.t * step_cycles(p, rows, members)[0] + inputs) + HANDING_OVER * (teams * members > 1)


def divide(p: Lstm) -> Division:
    fewest, directions = ceil_div(p.mb, MOST_ROWS), 2 if p.dir == "bi" else 1
    choices = {(fewest, 1, 1)}
    for members in {THREADS // teams for teams in range(1, THREADS + 1)}:
        teams = THREADS // members
        for groups in fewest, min(p.mb, round_up(fewest, ceil_div(teams, directions))):
            choices.add((groups, min(teams, groups * directions), members))
    groups, teams, members = min(sorted(choices), key=lambda choice: cycles(p, *choice))
    rows = ceil_div(p.mb, groups)
    chunk = chunk_steps(p, rows)
    band = BAND if members > 1 and rows == 1 and rereads_cheaply(p, chunk, members) else chunk
    return Division(groups, teams, members, step_cycles(p, rows, members)[1], chunk, min(band, chunk))


def step_engine(p: Lstm, rows: int, stages: int) -> Engine:
    """With stages, most products have the rows of two steps."""
    engine = engine_for(p.dt, rows)
    return vector_engine(p.dt, 2 * rows) if stages > 1 and engine.on_vectors else engine


def widest_input(p: Lstm) -> int:
    return max(p.slc, p.input_width(p.l - 1))


def chunk_steps(p: Lstm, rows: int) -> int:
    """Enough that W is read seldom, and few enough that their inputs stay in the cache. Two, for a ring of states."""
    engine = engine_for(p.dt, CHUNK_ROWS)
    row_bytes = widest_input(p) * (4 if engine.on_vectors else engine.weight_bytes)
    wanted = min(max(CORE_CACHE // 3 // row_bytes, 64), CHUNK_ROWS)
    return max(2, ceil_div(p.t, max(1, round(p.t * rows / wanted))))


def own_bytes(p: Lstm, engine: Engine, width: int, members: int) -> int:
    """A member's share of W and R."""
    return 4 * p.dhc * (width + p.sic) * engine.weight_bytes // members


def rereads_cheaply(p: Lstm, rows: int, members: int) -> bool:
    """Whether W x costs no more in bands than for so many rows at once."""
    engine = engine_for(p.dt, rows)
    return engine.on_vectors and own_bytes(p, engine, widest_input(p), members) <= CORE_CACHE


def fuses(p: Lstm, layer: int, rows: int, members: int) -> bool:
    """Whether each step multiplies x and h together, which spares keeping W x but reads W at every step."""
    engine = engine_for(p.dt, rows)
    many_rows = rows >= (8 if engine.on_vectors else TILE_ROWS)
    return p.t == 1 or (many_rows and own_bytes(p, engine, p.input_width(layer), members) <= ROOM)


def stage_cuts(p: Lstm, engine: Engine, division: Division) -> list[int]:
    """The first block of each stage, and the end. Each member's part of a stage fills whole cache lines of h."""
    blocks, unit = ceil_div(p.dhc, LANES), division.members * max(16, engine.stride) // LANES
    units = ceil_div(blocks, unit)
    return sorted({min(blocks, units * stage // division.stages * unit) for stage in range(division.stages + 1)})
