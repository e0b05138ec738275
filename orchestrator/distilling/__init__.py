"""`coteach distil`: a small network, the student, learns a registered model's answers on this machine."""
