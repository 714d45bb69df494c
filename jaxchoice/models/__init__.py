"""The public model classes and the fit, which wire the other packages together."""
