"""`make reproduce`: the papers' result figures, as pictures and tables in docs/figures."""

import sys

from reproduce import bicycle, chains, maze, output, overview, pendulum, timing
from tqdm.auto import tqdm

STEPS = {
    "finite": chains.sppi_figure_2,
    "chain4": chains.lam_figure_1,
    "chain50": chains.lam_figures_2_to_4,
    "pendulum": pendulum.sppi_figure_3,
    "study": pendulum.lam_figures_6_and_7,
    "timing": timing.sppi_figure_4,
    "maze": maze.sppi_figures_5_and_6,
    "bicycle": bicycle.table_and_routes,
    "overview": overview.three_tasks,
}

for name in tqdm(sys.argv[1:] or STEPS, desc="figures"):
    STEPS[name]()
print(f"Written to {output.FOLDER}")
