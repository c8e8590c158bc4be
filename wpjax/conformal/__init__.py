"""Prediction sets: RAPS, sets that hold for a whole scene, and ranking networks by their sets."""
