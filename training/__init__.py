"""CNN, SVM network, calibration and path fitting. Torch starts here."""
