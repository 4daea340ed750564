"""Integration over the free parameters, once θ has been integrated out."""
