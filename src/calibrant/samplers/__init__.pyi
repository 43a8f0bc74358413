from .sampling import Samples as Samples
from .sampling import sample as sample
