"""The diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), for demos and examples.

Ten baseline measurements on 442 patients, and a measure of disease progression a year later,
from "Least Angle Regression", Annals of Statistics 32, 407-499.
"""

from importlib.resources import files
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pymc as pm


def diabetes() -> pd.DataFrame:
    """The data in their original units. The outcome is ``y``.

    Examples
    --------
    >>> diabetes().shape
    (442, 11)
    """
    with (files("pm_earlystop") / "data" / "diabetes.csv").open() as source:
        return pd.read_csv(source)


def diabetes_split(pairwise: bool = True) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The even rows for training and the odd ones for testing, standardised by the training rows.

    ``pairwise`` adds the 45 interactions and 9 squares of the paper's quadratic model.

    Examples
    --------
    >>> [part.shape for part in diabetes_split()]
    [(221, 65), (221, 65)]
    """

    def standardized(columns: pd.DataFrame) -> pd.DataFrame:
        return (columns - columns.iloc[::2].mean()) / columns.iloc[::2].std()

    data = diabetes()
    design = standardized(data.drop(columns="y"))
    if pairwise:
        pairs = [p for p in combinations_with_replacement(design.columns, 2) if p != ("sex", "sex")]
        products = pd.DataFrame({f"{a}:{b}": design[a] * design[b] for a, b in pairs})
        design = design.join(standardized(products))
    whole = design.assign(y=data["y"].astype(float))
    return whole.iloc[::2], whole.iloc[1::2]


def diabetes_model(pairwise: bool = True) -> pm.Model:
    """A linear regression on the training rows of `diabetes_split`, with wide priors.

    Examples
    --------
    >>> [variable.name for variable in diabetes_model().free_RVs]
    ['intercept', 'beta', 'sigma']
    """
    train = diabetes_split(pairwise)[0]
    design = train.drop(columns="y")
    with pm.Model(coords={"term": design.columns, "patient": train.index}) as model:
        x = pm.Data("X", design.to_numpy(), dims=("patient", "term"))
        intercept = pm.Normal("intercept", 150, 100)
        beta = pm.Normal("beta", 0, 50, dims="term")
        sigma = pm.HalfNormal("sigma", 100)
        pm.Normal("y", intercept + x @ beta, sigma, observed=np.array(train["y"]), dims="patient")
    return model
