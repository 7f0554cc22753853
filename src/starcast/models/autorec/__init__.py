"""AutoRec, an autoencoder of ratings."""
