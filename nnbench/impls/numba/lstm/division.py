"""How the work of a problem is cut up: among threads, and into pieces that fit a core's cache."""

from typing import NamedTuple

from nnbench.drivers.lstm.problem import Lstm
from nnbench.impls.numba.lstm.products import MOST_ROWS
from nnbench.impls.numba.lstm.tiles import Engine, engine_for
from nnbench.impls.numba.simd.amx import TILE_BYTES, TILE_ROWS
from nnbench.impls.numba.simd.host import CORE_CACHE, LANES
from nnbench.impls.numba.threads import THREADS

# Rough costs in cycles, which only have to rank the ways of dividing.
NEAR_BYTES, FAR_BYTES = 32, 12  # read per cycle from a core's own cache, and from beyond it
MEETING = 700  # of a team after a phase, for each doubling of its size
HANDING_OVER = 5000  # to the pool's other threads
UPDATE = 60  # of a vector of cells
CHUNK_ROWS = 256


class Division(NamedTuple):
    """Each direction of each group of rows is a pass. A team does one at a time, sharing out the cells."""

    groups: int
    teams: int
    members: int


def product_cycles(engine: Engine, rows: int, weights: float) -> float:
    size = weights * engine.weight_bytes
    near = min(size, CORE_CACHE * 3 / 4)
    arithmetic = weights * rows / (2 * LANES) if engine.on_vectors else size * -(-rows // TILE_ROWS) / TILE_BYTES
    reading = near / NEAR_BYTES + (size - near) / FAR_BYTES
    return max(arithmetic, reading) + min(arithmetic, reading) / 4  # they overlap, but not wholly


def cycles(p: Lstm, division: Division) -> float:
    groups, teams, members = division
    rows, vectors = -(-p.mb // groups), -(-p.dhc // (LANES * members))
    engine, projects = engine_for(p.dt, rows), "proj" in p.with_
    step = product_cycles(engine, rows, vectors * LANES * (4 * p.sic + projects * p.dic)) + UPDATE * vectors * rows
    if members > 1:
        meeting = MEETING * members.bit_length() + rows * p.dhc * engine.weight_bytes / FAR_BYTES
        step += (1 + projects + ("ln" in p.with_)) * meeting
    width = (p.slc + (p.l - 1) * p.input_width(1)) / p.l
    inputs = product_cycles(engine_for(p.dt, rows * p.t), rows * p.t, vectors * LANES * 4 * width)
    inputs += p.t * rows * width * engine.weight_bytes / FAR_BYTES  # every member reads them all
    rounds = -(-groups * (2 if p.dir == "bi" else 1) // teams)
    return rounds * (p.t * step + inputs) + HANDING_OVER * (teams * members > 1)


def divide(p: Lstm) -> Division:
    fewest, directions = -(-p.mb // MOST_ROWS), 2 if p.dir == "bi" else 1
    choices = [Division(fewest, 1, 1)]
    for members in {THREADS // teams for teams in range(1, THREADS + 1)}:
        teams = THREADS // members
        side_by_side = -(-teams // directions)
        for groups in fewest, min(p.mb, -(-fewest // side_by_side) * side_by_side):
            choices.append(Division(groups, min(teams, groups * directions), members))
    return min(choices, key=lambda division: cycles(p, division))


def fits_cache(size: int) -> bool:
    return size <= CORE_CACHE * 3 // 4


def chunk_steps(p: Lstm, rows: int) -> int:
    """Enough that W is read seldom, and few enough that their inputs stay in the cache. Two, for a ring of states."""
    engine = engine_for(p.dt, CHUNK_ROWS)
    operand_bytes = 4 if engine.on_vectors else engine.weight_bytes
    row_bytes = max(p.slc, p.input_width(p.l - 1)) * operand_bytes
    wanted = min(max(CORE_CACHE // 3 // row_bytes, 64), CHUNK_ROWS)
    chunks = max(1, round(p.t * rows / wanted))
    return max(2, -(-p.t // chunks))


def fuses(p: Lstm, layer: int, rows: int, members: int) -> bool:
    """Whether each step multiplies x and h together, which spares keeping W x but reads W at every step."""
    engine = engine_for(p.dt, rows)
    size = 4 * p.dhc * (p.input_width(layer) + p.sic) * engine.weight_bytes // members
    return p.t == 1 or (rows >= (8 if engine.on_vectors else TILE_ROWS) and fits_cache(size))
