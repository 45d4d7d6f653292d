"""Tell malignant lung nodules from benign ones by ten examples of each: the default learner, and a memory network.

Arguments: the training steps, and an .npz archive with `volumes` [n, depth, height, width], `labels` and `patients`,
such as one cut from LIDC-IDRI. With no archive, the nodules are synthetic.
"""

import sys

import numpy as np

import metamed as mm

steps = int(sys.argv[1]) if sys.argv[1:] else 200
if sys.argv[2:]:
    archive = np.load(sys.argv[2])
    volumes, labels, patients = archive["volumes"], archive["labels"], archive["patients"]
else:
    rng, labels, patients = np.random.default_rng(0), np.resize(["benign", "malignant"], 64), np.arange(64)
    distance = np.linalg.norm(np.indices((7, 7, 7)) - 3, axis=0)
    radii = rng.normal(np.where(labels == "malignant", 3, 1.8), 0.2)
    volumes = [(distance < radius) * rng.uniform(0.6, 1, distance.shape) for radius in radii]

nodules = mm.Cohort.from_arrays(volumes, labels, patients=patients, kind="volume")
training, tested = nodules.split(share=0.5)  # By patient.
learners = {
    "default": "ridge",  # It needs no training.
    "memory network": mm.train(training, "mann", steps=steps, episodes={"shots": 10}, validate=False),
}
print(mm.evaluate(tested, learners, shots=10, count=50, calibration=False))
