"""Real threads as tasks of the machine: following them, and sensing what they do."""
