"""Independent component analysis, for the cocktail party: x = A s, with independent sources s.

A mixture is more Gaussian than its sources. FastICA (Hyvärinen 1999) whitens the rows, and then
rotates them until each output is as far from Gaussian as it can be, by a contrast G:

    J = -sum over the sources of (mean(G(s)) - E G(Gaussian))²
"""

from jaxclassic.ica.model import ICA, from_params, loss
from jaxclassic.ica.training import fit

__all__ = ["ICA", "fit", "from_params", "loss"]
