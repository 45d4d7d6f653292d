"""Classes of volumes from a few examples. Half of the patients are tested, and the others serve for training."""

import numpy as np
from common import arguments, figure, print_header, print_row, with_interval

import metamed as mm


def nodules(data):
    """Benign and malignant lung nodules, and their rival: the logarithm of each one's count of voxels."""
    archive = np.load(data / "lidc-nodules-3d/nodules.npz")
    volumes, labels, patients = archive["volumes"], archive["labels"], archive["patients"]
    sizes = np.log(np.count_nonzero(volumes, axis=(1, 2, 3)))[:, None]
    rival = mm.Cohort.from_arrays(sizes + 1e-9 * np.arange(len(sizes))[:, None], labels, patients=patients)
    return mm.Cohort.from_arrays(volumes, labels, patients=patients, kind="volume"), "size alone", rival, None


def spots(data, side=28):
    """Blocks of real brain MR. Half get a synthetic bright ball, five voxels wide, at a random place."""
    rng, blocks, patients = np.random.default_rng(0), [], np.arange(12).repeat(10)
    scans = mm.Cohort.read(data / "hippocampus-nifti/manifest.csv").source
    for number, patient in enumerate(patients):
        scan = 0.8 * scans.frames(patient)[..., 0]
        block = scan[*(slice(start, start + side) for start in rng.integers(np.array(scan.shape) - side))]
        apart = np.linalg.norm(np.indices(block.shape).T - rng.uniform(3, side - 3, 3), axis=-1)
        blocks.append(block + (1 - block) * np.clip(3 - apart, 0, 1).astype("float32") * (number % 2))
    blocks, labels = np.stack(blocks), np.resize(["clear", "spot"], len(blocks))
    slices = mm.Cohort.from_arrays(blocks[..., None], labels)
    volumes = mm.Cohort.from_arrays(blocks, labels, kind="volume")
    return volumes, "mean of slices", slices, mm.Pretrained(size=84, trainable=False)


if __name__ == "__main__":
    data, names = arguments(__doc__, sets := {"nodules": nodules, "spots": spots})
    print_header("Set", "Method", "1 shot", "10 shots")
    for name in names:
        volumes, rivals_name, rival, encoder = sets[name](data)
        patients = volumes.table.patient.factorize()[0]
        tested = patients % 2 == 1 if name == "nodules" else patients >= len(patients) // 2
        methods = {
            rivals_name: (rival, mm.Ridge(encoder)),
            "volume encoder": (volumes, "ridge"),
            "volume encoder, trained": (volumes, mm.train(volumes.take(~tested))),
        }
        for method, (cohort, learner) in methods.items():
            options = {"shots": (1, 10), "count": 100, "baselines": False, "calibration": False}
            report = mm.evaluate(cohort.take(tested), {method: learner}, **options)
            print_row(name, method, *(with_interval(figure(report, method, shots)) for shots in (1, 10)))
