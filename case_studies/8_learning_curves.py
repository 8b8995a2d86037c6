"""What does overfitting look like, and how much data cures it?

The Wisconsin breast-cancer measurements (Street, Wolberg and Mangasarian 1993).
"""

import pymc as pm
from common import Output
from sklearn.datasets import load_breast_cancer

import pm_earlystop as pes

out = Output(__file__)
x, benign = load_breast_cancer(return_X_y=True)
with pm.Model():
    # The priors carry the columns' units, so the raw measurements can be used.
    eta = pm.Flat("intercept") + x @ pm.Normal("beta", 0, 1 / x.std(axis=0), shape=30)
    pm.Bernoulli("benign", logit_p=eta, observed=benign)
    dt = pes.learning_curve(repeats=2 if out.quick else 30, random_seed=1)
pes.report(dt, out.report(), title="Overfitting in learning curves")
curve = dt["learning_curve"].to_dataset()
loss = curve["test_loss"].median("repeat").to_pandas()
small, large = loss.columns[[0, -1]]
out.conclude(
    pes.plot_learning_curve(dt),
    f"The classes are separable in {1 - curve['converged'].sel(estimator='mle').mean():.0%} of the "
    "training sets, so maximum likelihood has no finite answer there.",
    *(
        f"With {size} rows the test loss is {loss.loc['mle', size]:.2f} for maximum likelihood, "
        f"{loss.loc['early_stop', size]:.3f} for the early stop and {loss.loc['map', size]:.3f} "
        "for the MAP."
        for size in (small, large)
    ),
    "A prior that is about right is hard to beat with few rows, since a rule must learn its scale "
    "from them.",
)
