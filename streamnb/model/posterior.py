"""The posterior: P(c|x) ∝ P(c) · Π P(x_f|c), worked out in logarithms."""

import math
from collections.abc import Sequence

import numpy as np

from streamnb.model.tables.arrays import Floats, Ints, kernel


def posterior(
    log_prior: Floats, log_likelihoods: Sequence[Floats], slots: Ints
) -> tuple[Floats, Floats]:
    """log P(c|x) and P(c|x), each as (events, classes), for the classes in `slots`.

    Each log-likelihood is (events, features, slots). If they rule out every class, the posterior
    is the prior, which has a row for each event or one for all.
    """
    logs = log_likelihoods[0] if len(log_likelihoods) == 1 else np.concatenate(log_likelihoods, 1)
    return _posterior(np.ascontiguousarray(log_prior), logs, slots)


def softmax(logits: Floats) -> Floats:
    """Turn these into the log posterior, in place, and return the posterior."""
    return _normalise(logits, np.zeros((1, logits.shape[1])))


@kernel
def _posterior(log_prior: Floats, logs: Floats, slots: Ints) -> tuple[Floats, Floats]:
    """Add each feature's logs less their largest, or a huge common term would drown the others."""
    joint = np.zeros((len(logs), len(slots)))
    for event in range(len(joint)):
        for feature in range(logs.shape[1]):
            top = -math.inf
            for slot in slots:
                top = max(top, logs[event, feature, slot])
            for place, slot in enumerate(slots):
                joint[event, place] += logs[event, feature, slot] - top if top > -math.inf else top
    return joint, _normalise(joint, log_prior)


@kernel
def _normalise(joint: Floats, log_priors: Floats) -> Floats:
    """Turn log-likelihoods into the log posterior, in place, and return the posterior."""
    posterior = np.empty(joint.shape)
    for event in range(len(joint)):
        top, log_prior = -math.inf, log_priors[min(event, len(log_priors) - 1)]
        for place in range(len(log_prior)):
            top = max(top, joint[event, place] + log_prior[place])
        impossible = top == -math.inf  # For every class, which leaves the prior.
        if impossible:
            top = log_prior.max() if len(log_prior) else top
        total = 0.0
        for place in range(len(log_prior)):
            evidence = 0 if impossible else joint[event, place]
            joint[event, place] = evidence + log_prior[place] - top
            posterior[event, place] = math.exp(joint[event, place])
            total += posterior[event, place]
        for place in range(len(log_prior)):
            joint[event, place] -= math.log(total)
            posterior[event, place] /= total
    return posterior


@kernel
def leads(evidence: Floats, log_posterior: Floats, columns: Ints) -> Floats:
    """(events, terms): each term's evidence for the likeliest class less that for the next."""
    found: Floats = np.zeros((len(evidence), evidence.shape[1]))
    for event in range(len(found) if len(columns) > 1 else 0):
        logs, first, second = log_posterior[event], 0, -1
        for place in range(1, len(columns)):
            if logs[place] > logs[first]:
                first, second = place, first
            elif second < 0 or logs[place] > logs[second]:
                second = place
        for term in range(found.shape[1]):
            lead = evidence[event, term, columns[first]] - evidence[event, term, columns[second]]
            found[event, term] = 0 if math.isnan(lead) else min(max(lead, -3e4), 3e4)
    return found
