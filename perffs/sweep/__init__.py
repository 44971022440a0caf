"""One command on each hostile machine. Each row is a plain `perffs run` that a user can repeat."""
