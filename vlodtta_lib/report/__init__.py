"""Tables, figures and verdicts: what a reader sees of the results."""
