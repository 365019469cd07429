"""Classifiers and projections. They follow scikit-learn's conventions, and read no gait files."""

from gaittorch.models.dynamics.adaptation import AdaptiveLaw, RidgeFit
from gaittorch.models.dynamics.estimator_bank import EstimatorBank
from gaittorch.models.dynamics.rbf import RBFNetwork
from gaittorch.models.lda import LDA
from gaittorch.models.mlp import MLP
from gaittorch.models.neighbours import NearestNeighbour
from gaittorch.models.pca import PCA
from gaittorch.models.svm.classifier import SVC

__all__ = [
    "LDA",
    "MLP",
    "PCA",
    "SVC",
    "AdaptiveLaw",
    "EstimatorBank",
    "NearestNeighbour",
    "RBFNetwork",
    "RidgeFit",
]
