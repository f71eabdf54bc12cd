"""The jury: each client's weight follows how others judge its model.

Every measure is relative to the median client, so the rule needs an honest majority and is never
told how many are faulty. docs/strategies.md gives the reason for each step.
"""

import numpy as np

from apkjury.federation.strategies import evidence
from apkjury.federation.strategies.base import Merged, Round, State, Strategy

RECOVERY, RELAPSE = 0.5, 0.1
ROWS_CAP, NORM_CAP = 2.0, 2.5
MOMENTUM = 0.6
DISCOUNTED, OFFENCE, SHUT_OUT = 0.5, 0.3, 0.1


class Jury(Strategy):
    uses_jurors = True

    def shut_out(self, state: State) -> set[int]:
        return set(np.flatnonzero(state.get("reputation", np.ones(0)) < SHUT_OUT).tolist())

    def merge(self, replies: Round, state: State) -> Merged:
        clients, updates = replies.clients, replies.updates
        reputation = state.get("reputation", np.ones(replies.cohort_size)).copy()
        norms = np.sqrt(np.einsum("ij,ij->i", updates, updates)).astype(np.float64)
        findings = evidence.from_jurors(replies, norms, reputation) if replies.judge else {}
        findings = findings or evidence.from_geometry(replies, norms)
        trust = np.min(list(findings.values()), axis=0)

        # Trust is lost at once, and regained more slowly after each offence.
        offences = state.get("offences", np.zeros(replies.cohort_size)).copy()
        offences[clients] += trust < OFFENCE
        before, recovery = reputation[clients], RECOVERY * RELAPSE ** offences[clients]
        reputation[clients] = np.minimum(trust, before + recovery * (trust - before))
        say = reputation[clients] * np.minimum(replies.rows, ROWS_CAP * np.median(replies.rows))
        weights = say / say.sum() if say.any() else say
        shrink = np.minimum(1, NORM_CAP * np.median(norms) / np.maximum(norms, 1e-30))
        step = (weights * shrink).astype(np.float32) @ updates + MOMENTUM * state.get("step", 0.0)

        discounted = {
            int(clients[place]): min(findings, key=lambda cause: findings[cause][place])
            if trust[place] < DISCOUNTED
            else "it has not yet regained trust"
            for place in np.flatnonzero(reputation[clients] < DISCOUNTED)
        }
        state = {"reputation": reputation, "offences": offences, "step": step}
        return Merged(step, weights, state, discounted)
