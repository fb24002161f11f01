"""Running a fit or a prediction: its steps, its loop, its devices and its checkpoints."""
