"""Users' lines through a model, with nothing lost on the way."""
