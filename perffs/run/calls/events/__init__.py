"""The calls that make an event, or take its descriptor."""
