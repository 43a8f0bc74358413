from .namespace import pipeline_from_namespace as pipeline_from_namespace
from .numpyro_model import from_numpyro as from_numpyro
from .pymc_model import from_pymc as from_pymc
from .stan_model import from_stan as from_stan
