"""Where the examples put their pictures: in the folder named on the command line, or else on the screen."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt


def new_figure(columns=1, rows=1, **options):
    return plt.subplots(rows, columns, figsize=(max(4.2 * columns, 6), 3.4 * rows), layout="constrained", **options)[1]


def finish(name):
    if len(sys.argv) > 1:
        plt.savefig(Path(sys.argv[1]) / f"{name}.png", dpi=80)
        plt.close()
    else:
        plt.show()
