"""Diffusion proposals against tuned random-walk Metropolis and emcee, on a 10-dimensional mixture.

All get the same seeds, which lie in every mode. The figure is the effective samples of the
mode's number, and the diffusion sampler is charged for its adaptation too.
"""

import time

import emcee
import numpy as np
from scipy.special import logsumexp

from l2hmc.analysis.diagnostics import motion
from l2hmc.analysis.estimate import estimate, ratio, show
from l2hmc.analysis.gamma import gamma_method
from l2hmc.configs import DiffusionConfig
from l2hmc.diffusion import sample

DIM, CHAINS, STEPS = 10, 64, 20_000
rng = np.random.default_rng(0)
CENTRES = rng.uniform(-3, 3, (3, DIM))
WEIGHTS, WIDTHS = np.array([0.6, 0.3, 0.1]), np.array([0.3, 0.4, 0.5])
SEEDS = CENTRES[np.arange(CHAINS) % 3] + 0.3 * rng.normal(size=(CHAINS, DIM))
VARIANCE = np.cov(np.arange(3), aweights=WEIGHTS, ddof=0)


def squares(x):
    return ((x[..., None, :] - CENTRES) ** 2).sum(-1)


def log_likelihood(x):
    inside = np.where((abs(x) <= 8).all(-1), 0, -np.inf)
    return inside + logsumexp(np.log(WEIGHTS / WIDTHS**DIM) - squares(x) / (2 * WIDTHS**2), -1)


def report(name, labels, calls, seconds):
    moved, found = motion(labels), gamma_method(labels)
    if moved.frozen or not found.tau_int:
        most = labels.size / (2 * moved.tau_int_lower_bound(VARIANCE))
        rates = [f"< {most / cost:.2g}" for cost in (calls / 1000, seconds)]
    else:
        rates = [
            show(ratio(estimate(labels.size / 2 / cost, 0), found.tau_int))
            for cost in (calls / 1000, seconds)
        ]
    weight = "frozen" if moved.frozen else show(gamma_method(labels == 0).mean)
    cells = [name, moved.changes.sum(), weight, calls, f"{seconds:.0f}", *rates]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def random_walk(sigma, steps):
    """The modes' numbers, and the mean squared jump."""
    x, density, labels, jumps = SEEDS, log_likelihood(SEEDS), [], 0.0
    for _ in range(steps):
        proposed = x + sigma * rng.normal(size=x.shape)
        found = log_likelihood(proposed)
        taken = np.log(rng.random(CHAINS)) < found - density
        jumps += np.mean(taken * ((proposed - x) ** 2).sum(1)) / steps
        x, density = np.where(taken[:, None], proposed, x), np.where(taken, found, density)
        labels.append(squares(x).argmin(-1))
    return np.array(labels).T, jumps


print("| sampler | changes of mode | first weight | calls | seconds | in 1000 calls | per second |")
print("| --- " * 7 + "|")
history = sample(DiffusionConfig(log_likelihood, DIM, -8, 8, SEEDS, draws=4000, seed=1))
cost = [history.attrs[key] + history.attrs[f"adaptation_{key}"] for key in ("calls", "seconds")]
report(
    f"diffusion (accepts {history.attrs['diffusion_acceptance']:.2f})",
    squares(history["x"].values).argmin(-1),
    *cost,
)

sigma = max(np.geomspace(0.05, 6, 25), key=lambda sigma: random_walk(sigma, 500)[1])
started = time.perf_counter()
report(
    f"random walk, step {sigma:.2f}",
    random_walk(sigma, STEPS)[0],
    CHAINS * STEPS,
    time.perf_counter() - started,
)

# The second suits several modes: now and then it jumps by the whole difference of two walkers.
DIFFERENCES = [(emcee.moves.DEMove(), 0.8), (emcee.moves.DEMove(gamma0=1.0), 0.2)]
for name, moves in (("emcee, stretch", None), ("emcee, differential evolution", DIFFERENCES)):
    ensemble = emcee.EnsembleSampler(CHAINS, DIM, log_likelihood, moves=moves, vectorize=True)
    ensemble.random_state, started = np.random.RandomState(0).get_state(), time.perf_counter()
    ensemble.run_mcmc(SEEDS, STEPS)
    seconds = time.perf_counter() - started
    report(
        name,
        np.array([squares(x).argmin(-1) for x in ensemble.get_chain()]).T,
        CHAINS * STEPS,
        seconds,
    )
