"""What became of a model. Where several apply, the first wins."""

NAMES = ("empty", "not_converged", "separated", "rank_deficient", "ok")
EMPTY, NOT_CONVERGED, SEPARATED, RANK_DEFICIENT, OK = range(5)

STATUS, RANK, ITERATIONS = range(3)  # columns of an outcome
