"""Does stopping EM early reconstruct an image as well as maximum entropy?

The Hubble eXtreme Deep Field (NASA, public domain), blurred and given Poisson noise.
"""

import numpy as np
import pymc as pm
from common import Output
from scipy import signal, stats
from skimage import data, transform

import pm_earlystop as pes

out = Output(__file__)
side = 28 if out.quick else 96
truth = transform.resize(data.hubble_deep_field()[250:550, 250:550].mean(axis=2), (side, side))
truth *= 30 / truth.mean()
kernel = np.outer(*[stats.norm.pdf(np.arange(-5, 6), scale=1.5)] * 2)
counts = np.random.default_rng(1).poisson(signal.convolve(truth, kernel, "same"))

with pm.Model():
    pm.Poisson(
        "counts", pes.convolve(pm.HalfFlat("sky", shape=truth.shape), kernel), observed=counts
    )
    start = {"sky": counts.mean()}
    dt = pes.study(start=start, truth={"sky": truth}, replicates=0, random_seed=1)
    entropy = pes.map_path(prior="entropy", chi2_level=counts.size, start=start)
    limit = pes.fit(start=start, stop=2000)
pes.report(dt, out.report(), title="Image reconstruction: EM and maximum entropy")


def error(image):
    return np.sqrt(np.mean((np.asarray(image) - truth) ** 2, axis=(-2, -1)))


verdicts = pes.summary(dt)
out.conclude(
    pes.plot_images(dt),
    f"The root mean squared error is {error(counts):.1f} for the raw counts, "
    f"{error(dt['estimate']['sky']):.1f} at EM's default stop (iteration {dt.attrs['iteration']}), "
    f"{error(dt['iterates']['sky']).min():.1f} at its best iterate and "
    f"{error(limit['estimate']['sky']):.1f} after 2,000.",
    f"Maximum entropy at chi-squared = n has {error(entropy['map_estimates']['sky'][0]):.1f}.",
    f"Thinned counts put the default stop {verdicts.loc['chi2_adjusted', 'excess']:.0f} nats above "
    f"the best iterate, and the textbook rule's {verdicts.loc['chi2', 'excess']:.0f}.",
)
