"""The conjugate distributions, called laws here. Parameters are arrays, so one object serves many keys."""

from updater.inference.laws.base import Law, ScalarLaw
from updater.inference.laws.beta import Beta
from updater.inference.laws.dirichlet import Dirichlet
from updater.inference.laws.gamma import Gamma
from updater.inference.laws.normal_gamma import NormalGamma, StudentT

__all__ = ["Beta", "Dirichlet", "Gamma", "Law", "NormalGamma", "ScalarLaw", "StudentT"]
