"""The restricted Boltzmann machine for collaborative filtering."""
