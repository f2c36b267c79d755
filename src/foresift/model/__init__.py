"""What classifying needs: stages, calibration, the decision rule, and the model file."""
