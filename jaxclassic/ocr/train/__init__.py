"""Training the weights that ship with the package: `python -m jaxclassic.ocr.train`."""
