"""What the neural networks share: AutoRec, CF-NADE, CF-NSVADE and the RBM."""
