"""What asks questions of a model and then shows the answers: its plots, its overview and its report."""
