"""Commands and processes: puts the layers below together."""
