"""Additive effects and crosses, fitted in closed form, that correct a trained network."""
