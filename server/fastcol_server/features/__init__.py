"""One folder for each feature. `app/features.py` lists them."""
