"""Sources of model outputs. Back ends do not depend on tasks."""
