"""Probability distributions, which can be made and used inside a compiled function."""

from . import (
    bernoulli,
    beta,
    categorical,
    cauchy,
    chi2,
    constraints,
    dirichlet,
    distribution,
    exponential,
    gamma,
    gumbel,
    half_normal,
    independent,
    kl,
    laplace,
    log_normal,
    mixture_same_family,
    multivariate_normal,
    normal,
    one_hot_categorical,
    poisson,
    studentT,
    transformed_distribution,
    transforms,
    uniform,
    utils,
)
from .bernoulli import Bernoulli
from .beta import Beta
from .categorical import Categorical
from .cauchy import Cauchy
from .chi2 import Chi2
from .dirichlet import Dirichlet
from .distribution import Distribution
from .exponential import Exponential
from .gamma import Gamma
from .gumbel import Gumbel
from .half_normal import HalfNormal
from .independent import Independent
from .kl import kl_divergence, register_kl
from .laplace import Laplace
from .log_normal import LogNormal
from .mixture_same_family import MixtureSameFamily
from .multivariate_normal import MultivariateNormal
from .normal import Normal
from .one_hot_categorical import OneHotCategorical
from .poisson import Poisson
from .studentT import StudentT
from .transformed_distribution import TransformedDistribution
from .transforms import (
    AbsTransform,
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from .uniform import Uniform

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Gumbel",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Poisson",
    "PowerTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "bernoulli",
    "beta",
    "categorical",
    "cauchy",
    "chi2",
    "constraints",
    "dirichlet",
    "distribution",
    "exponential",
    "gamma",
    "gumbel",
    "half_normal",
    "identity_transform",
    "independent",
    "kl",
    "kl_divergence",
    "laplace",
    "log_normal",
    "mixture_same_family",
    "multivariate_normal",
    "normal",
    "one_hot_categorical",
    "poisson",
    "register_kl",
    "studentT",
    "transformed_distribution",
    "transforms",
    "uniform",
    "utils",
]
