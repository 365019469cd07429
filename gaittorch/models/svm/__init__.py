"""The one-against-one support vector classifier, and its solvers."""
