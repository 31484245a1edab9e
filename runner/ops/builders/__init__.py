"""One function for each kind of op builds its Problem. The backward pass and huge shapes are wrappers."""
