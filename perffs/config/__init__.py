"""Machine files, scenario files and start-up options, from text to typed data and back."""
