"""Enrolling people, and saying who is walking or that they are unknown."""

from gaittorch.gallery.enrolment import Enrolment, Removal
from gaittorch.gallery.gallery import Gallery
from gaittorch.gallery.matches import Identification, Match
from gaittorch.gallery.one_call import enroll, identify

__all__ = ["Enrolment", "Gallery", "Identification", "Match", "Removal", "enroll", "identify"]
