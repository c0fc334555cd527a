"""Running trials: the worker, local devices and Slurm."""
