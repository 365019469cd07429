"""Draws docs/stages.png from a synthetic walker: python -m eval.picture."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from gaittorch import ops
from gaittorch.data import Walker

if __name__ == "__main__":
    video = Walker.sample(7).render(frames=60, size=(480, 960), travel=True, grey=True)
    masks = ops.subtract_background(video, ops.estimate_background(video[::3]))
    aligned = ops.align(masks[10:50], size=(192, 150))
    stages = {
        "Video": (video[30, :, 300:660], "gray"),
        "Foreground": (masks[30, :, 300:660], "gray"),
        "Aligned silhouettes": (torch.cat([*aligned[14:23:3]], 1), "gray"),
        "Motion": (ops.dynamic_images(aligned, block=8, radius=8)[0][20], "magma"),
        "Energy image": (ops.energy_image(aligned, torch.tensor([40]))[0], "magma"),
    }
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    ratios = [image.shape[1] / image.shape[0] for image, _ in stages.values()]
    panels = figure.subplots(1, len(stages), width_ratios=ratios)
    for panel, (title, (image, colours)) in zip(panels, stages.items(), strict=True):
        panel.imshow(image.float(), cmap=colours, interpolation="antialiased")
        panel.set_title(title)
        panel.set_axis_off()
    figure.supxlabel("A synthetic walker, not a real person", size=9)
    figure.savefig(Path(__file__).parents[1] / "docs/stages.png", dpi=100)
