"""SMURFF in a Python of its own, since it has no build for Starcast's.

It reads pickled calls from its standard input, and writes their results.
"""

import os
import pickle
import sys

import numpy as np
import scipy.sparse
import smurff


class Sampler:
    def start(self, rank, burn_in, samples, shape, ratings, pairs, features):
        users, items, centred = ratings
        priors = ["macau" if features else "normal"] * 2
        self.session = smurff.TrainSession(
            priors, rank, burnin=burn_in, nsamples=samples, seed=0, verbose=0
        )
        matrix = scipy.sparse.coo_matrix((centred, (users, items)), shape)
        test = pairs and scipy.sparse.coo_matrix((np.ones(len(pairs[0])), pairs), shape)
        self.session.addTrainAndTest(matrix, test, smurff.FixedNoise(2 / centred.var()))
        for side, values in enumerate(features):
            self.session.addSideInfo(side, values, direct=True)
        self.session.init()

    def sweep(self):
        self.session.step()

    def predict(self, users, items):
        while self.session.step():
            pass
        found = {tuple(each.coords): each.pred_avg for each in self.session.getTestPredictions()}
        return np.array([found[pair] for pair in zip(users, items, strict=True)])


if __name__ == "__main__":
    results, sampler = os.fdopen(os.dup(1), "wb"), Sampler()
    os.dup2(2, 1)  # whatever SMURFF prints stays apart from them
    while sys.stdin.buffer.peek(1):
        name, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(sampler, name)(*arguments), results)
        results.flush()
