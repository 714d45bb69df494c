"""The generalised method of moments, on the engine that likelihoods use."""
