"""The sequence network: CF-NADE's idea, in time order."""
