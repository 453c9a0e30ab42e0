"""The data folder and the server's processes: puts the layers below together."""
