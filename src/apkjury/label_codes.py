"""A row's label as a number. Not in `arrays`, because `extract` begins before NumPy loads."""

MALWARE, BENIGN, UNLABELLED = 1, 0, -1
