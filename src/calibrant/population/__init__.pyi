from .bins import Bins as Bins
from .likelihoods import Likelihoods as Likelihoods
from .selection import Selection as Selection
