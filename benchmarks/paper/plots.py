"""The pictures of docs/benchmarks/paper.md."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.plan import SIZES
from benchmarks.paper.published import BY_METHOD
from benchmarks.paper.rates import ALPHA, by_size, trials

_BLUE, _ORANGE, _GREY = "#1f5fa8", "#d1701c", "#777777"


def power(done, path):
    figure = Figure((10, 4), layout="constrained")
    curves, means = figure.subplots(1, 2, width_ratios=(3, 2))
    for method, label, colour, style in (
        ("default/whole", "Default, 10,000 source rows", _BLUE, "-"),
        ("default/equal", "Default, as many source rows", _BLUE, "--"),
        ("ks/bbsds", "KS on bbsds", _ORANGE, "--"),
    ):
        curves.plot(SIZES, by_size(trials(done, method)), style, color=colour, marker="o", markersize=4, label=label)
    curves.plot(SIZES, np.array(BY_METHOD["ks/bbsds"]) / 100, ":", color=_GREY, label="KS on bbsds, published")
    curves.axhline(ALPHA, color=_GREY, linewidth=0.6)
    curves.set(xscale="log", xlabel="Target rows", ylabel="Detection rate", ylim=(0, 1))
    curves.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
    curves.legend(frameon=False, loc=(0.44, 0.1))

    names = [method.replace("/", " on ") for method in BY_METHOD]
    means.plot(
        [np.mean(each[:7]) / 100 for each in BY_METHOD.values()], names, "o", color=_GREY, mfc="none", label="Published"
    )
    means.plot([by_size(trials(done, each))[:7].mean() for each in BY_METHOD], names, "o", color=_ORANGE, label="Here")
    means.set(xlabel="Mean over 10 to 1,000 rows", xlim=(0, 0.55))
    means.invert_yaxis()
    means.grid(axis="y", linewidth=0.3)
    means.legend(frameon=False, loc="lower left")
    for axes in (curves, means):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def digits(done, path):
    figure = Figure((10, 1.4), layout="constrained")
    panels = figure.subplots(1, 10)
    for label, axes in enumerate(panels):
        image = axes.imshow(done["digit"][label,]["difference"], cmap="RdBu_r", vmin=-25, vmax=25)
        axes.set(title=str(label), xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, shrink=0.8, pad=0.01, aspect=8)
    figure.savefig(path, dpi=110)
