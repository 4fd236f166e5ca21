"""One learner per algorithm, and the mathematics that they share."""
