"""The mathematics of labels, on arrays alone. It knows no file, image, network, Ray or MLflow."""
