"""From what users have met to lists, similar items and explanations."""
