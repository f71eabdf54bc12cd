"""scikit-rough's greedy reduct. Arguments: a file of bytes, its columns, and a cap in seconds."""

import signal
import sys
import time

import numpy as np
from skrough.algorithms.reducts import get_approx_reduct_greedy_heuristic as reduct
from skrough.disorder_measures import entropy

cells = np.fromfile(sys.argv[1], np.int8).reshape(-1, int(sys.argv[2])).astype(np.int64, order="F")
few = np.asfortranarray(cells[::500, -9:])
reduct(few[:, :-1], few[:, -1], entropy, 0.0)  # compiles
signal.signal(signal.SIGPROF, lambda *_: sys.exit())
signal.setitimer(signal.ITIMER_PROF, float(sys.argv[3]))
start = time.process_time()
(found,) = reduct(cells[:, :-1], cells[:, -1], entropy, 0.0)
print(time.process_time() - start, len(found.attrs))
