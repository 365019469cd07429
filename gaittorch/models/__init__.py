"""Things with ``fit``. They follow scikit-learn's conventions, and know nothing of gait files."""

from gaittorch.models.adaptation import AdaptiveLaw, RidgeFit
from gaittorch.models.estimator_bank import EstimatorBank
from gaittorch.models.lda import LDA
from gaittorch.models.mlp import MLP
from gaittorch.models.neighbours import NearestNeighbour
from gaittorch.models.pca import PCA
from gaittorch.models.rbf import RBFNetwork
from gaittorch.models.svc import SVC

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
