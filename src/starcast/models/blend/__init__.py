"""The default model: a stacked ensemble of other models."""
