"""Fits the costs behind a planner's estimates to measured times."""

import numpy as np

DAMPING = 0.2  # of each step, which also leaves alone a cost that the times say nothing of
STEPS = 12
LONGEST_STEP = 0.3
OUTLIER = 0.3  # from this error on, a time pulls no harder


def fit_costs(tables, residuals):
    """Damped Gauss-Newton steps on the costs' logarithms, which keeps them positive. It changes the tables."""
    places = [(table, name) for table in tables for name in table]
    nudge = 1e-4
    for _ in range(STEPS):
        errors = residuals()
        slopes = []
        for table, name in places:
            value = table[name]
            table[name] = value * (1 + nudge)
            slopes.append((residuals() - errors) / nudge)
            table[name] = value
        slopes = np.array(slopes)
        weighted = slopes / np.maximum(1, np.abs(errors) / OUTLIER)
        steps = np.linalg.solve(weighted @ slopes.T + DAMPING * np.eye(len(places)), -weighted @ errors)
        for (table, name), step in zip(places, np.clip(steps, -LONGEST_STEP, LONGEST_STEP), strict=True):
            table[name] = float(f"{table[name] * np.exp(step):.3g}")


def write_costs(path, tables):
    """Changes only the numbers of the YAML file's tables with these names, so that the comments stay."""
    lines = []
    table = {}
    for line in path.read_text().splitlines():
        name, _, rest = line.partition(":")
        if name in tables:
            table = tables[name]
        elif name.strip() in table:
            _, mark, comment = rest.partition("  #")
            line = f"{name}: {np.format_float_positional(table[name.strip()], trim='-')}{mark}{comment}"
        lines.append(line)
    path.write_text("\n".join(lines) + "\n")
