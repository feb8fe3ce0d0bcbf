"""Arrays in, arrays out. Loading this layer sets JAX up for the process."""

from jaxphylo.kernels.runtime import configure_jax

configure_jax()
