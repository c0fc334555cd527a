"""The files on disk, and their MLflow mirror."""
