"""SMURFF as its own users would run it, with nothing of Starcast's loaded. Prints its test RMSE."""

import sys

import pandas as pd
import scipy.sparse
import smurff

RANK, BURN_IN, SAMPLES = 16, 20, 40
PRECISION = 2.0  # of the noise, over the ratings' variance

train, test = (pd.read_csv(path, usecols=range(3), dtype="int32") for path in sys.argv[1:])
shape = [max(train[name].max(), test[name].max()) + 1 for name in ("user", "item")]
mean, variance = train["rating"].mean(), train["rating"].var()
train, test = (
    scipy.sparse.coo_matrix((part["rating"] - mean, (part["user"], part["item"])), shape)
    for part in (train, test)
)
session = smurff.TrainSession(
    ["normal"] * 2, RANK, burnin=BURN_IN, nsamples=SAMPLES, seed=0, verbose=0
)
session.addTrainAndTest(train, test, smurff.FixedNoise(PRECISION / variance))
del train, test
session.init()
while session.step():
    pass
print(session.getRmseAvg())
