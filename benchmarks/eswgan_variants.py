"""Trains every model of the ESWGAN-GP paper, and one for each site, for equal steps, and scores them as the paper does.

    python benchmarks/eswgan_variants.py --out DIR [--steps 600] [--still SCAN...] [--moved SCAN...]

All of it is on the paper's protocol at 256². DIR/<model>.<engine>.csv has one row a case. The cases are held-out
phantoms of the four sites and any --still scans, with simulated motion, and any --moved scans, which hold real motion
and are compared with themselves. Finished models are not trained again. `shipped` is paper_protocol.pt.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from stillscan.bundle import HRPQCT, build, parse_config
from stillscan.devices import usable_device
from stillscan.hrpqct.eswgan.pairs import simulate_pair
from stillscan.hrpqct.eswgan.restore import MARGIN
from stillscan.hrpqct.eswgan.subjects import Subject, Subjects
from stillscan.hrpqct.framing import Framing
from stillscan.hrpqct.image_quality import image_quality
from stillscan.hrpqct.phantom import SITES
from stillscan.hrpqct.simulator.protocols import PaperProtocol
from stillscan.hrpqct.simulator.rescan import resized
from stillscan.hrpqct.trajectory import Trajectory
from stillscan.hrpqct.unmix.method import unmix
from stillscan.io.formats import scan_name
from stillscan.io.reading import read_bone
from stillscan.io.records import write_csv

VARIANTS = ("wgan", "wgan_gp", "swgan_gp", "eswgan_gp", "eswgan_gp_v1", "eswgan_gp_v2", "gan_circle")
MODELS = {name: (name, SITES) for name in VARIANTS} | {f"eswgan_gp_{site}": ("eswgan_gp", [site]) for site in SITES}
METHODS = ("uncorrected", *MODELS, "shipped", "unmix")
FIGURES = ("psnr_db", "ssim", "vif")
PROTOCOL = PaperProtocol(off_axis_mm=10.0)


def config(model, width, **settings):
    """The paper's layout, whose own width is 64."""
    variant, sites = MODELS[model]
    if variant == "gan_circle":
        layout = {"widths": [share * width // 4 for share in (4, 4, 3, 3, 3, 2, 2, 2, 2, 2, 1, 1)]}
    else:
        layout = {"widths": [width << level for level in range(4)], "key_step": 8, "residual_blocks": 0}
    settings |= {f"network_def#{name}": value for name, value in layout.items()}
    settings = {"train#batches#pair_steps": 5, "train#batches#subject_steps": 25, **settings}
    return parse_config(
        HRPQCT, ["train", "paper_protocol", variant], sites=sites, learning_rate=0.001, warmup_steps=30, **settings
    )


def subject_of(path):
    scan = read_bone(path)
    slab = torch.from_numpy(scan.hu()[max(0, len(scan.voxels) // 2 - 2) :][:4]).to(usable_device())
    framing = Framing.of(slab)
    return Subject(framing.grey(slab), scan.spacing_mm, framing)


def cases(count, still, moved):
    """Yield (data, group, subject, path of the limb)."""
    for index, site in enumerate(SITES):
        phantoms = Subjects(sites=[site], slices=8, held_out=True)
        for rng in (np.random.default_rng([index, case]) for case in range(count)):
            yield "phantom", site, phantoms.draw(rng), PROTOCOL.draw(rng)
    for index, path in enumerate(still):
        subject = subject_of(path)
        for case in range(count):
            yield "still", scan_name(path), subject, PROTOCOL.draw(np.random.default_rng([index, case]))
    for path in moved:
        yield "moved", scan_name(path), subject_of(path), Trajectory.still()


def trained(model, arguments):
    torch.manual_seed(0)
    settings = {"epochs": 1, "epoch_length": arguments.steps, "val_cases": 1, **json.loads(arguments.settings)}
    parser = config(
        model, arguments.width, output_dir=arguments.out / model, vgg=arguments.vgg, resume=True, **settings
    )
    trainer = parser.get_parsed_content("train#trainer")
    trainer.run()
    return trainer.network.eval()


def ready(model):
    if model != "shipped":
        return torch.nn.Identity()
    return build(parse_config(HRPQCT, ["inference", "paper_protocol"], method="eswgan"), "network")


@torch.no_grad()
def score(model, network, subject, pair):
    if model == "unmix":
        pair = unmix(pair[0], subject.spacing_mm).volume, pair[1]
    given, truth = (resized(slab[subject.framing.box(MARGIN)], (256, 256)) for slab in pair)
    return image_quality(network(given[:, None])[:, 0], truth, 1.0)


def main(arguments):
    arguments.out.mkdir(parents=True, exist_ok=True)
    drawn = cases(arguments.cases, arguments.still, arguments.moved)
    pairs = [(*case, simulate_pair(case[2], path, PROTOCOL, arguments.engine)) for *case, path in drawn]
    for model in arguments.models:
        network = trained(model, arguments) if model in MODELS else ready(model)
        rows = [{"data": data, "group": group, **score(model, network, *case)} for data, group, *case in pairs]
        write_csv(arguments.out / f"{model}.{arguments.engine}.csv", rows)
        for data in dict.fromkeys(row["data"] for row in rows):
            means = np.mean([[row[key] for key in FIGURES] for row in rows if row["data"] == data], 0)
            print(model, data, *means.round(3), sep="\t", flush=True)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--out", type=Path, required=True)
    options.add_argument("--steps", type=int, default=600)
    options.add_argument("--width", type=int, default=32)
    options.add_argument("--cases", type=int, default=8, help="for each site and each still scan")
    options.add_argument("--models", nargs="+", choices=METHODS, default=METHODS, metavar="MODEL")
    options.add_argument("--engine", choices=("fourier", "astra"), default="fourier", help="makes the cases")
    options.add_argument("--still", nargs="*", type=Path, default=[])
    options.add_argument("--moved", nargs="*", type=Path, default=[])
    options.add_argument("--vgg", default="vgg16")
    options.add_argument("--settings", default="{}", help="further ids of train.json, as JSON")
    main(options.parse_args())
