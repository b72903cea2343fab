"""What several likelihoods share: their interface, smoothed frequencies and normal fits."""
