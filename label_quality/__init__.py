"""The mathematics of labels, with arrays in and arrays out. It knows no file, image, network, Ray or MLflow."""
