"""The linearised network: forms of Σ_w, the logit covariance J Σ_w Jᵀ, and its training."""
