"""The four measures, posteriors and scores: arrays in, arrays out."""
