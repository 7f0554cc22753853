"""CF-NADE and CF-NSVADE, autoregressive models of ratings."""
