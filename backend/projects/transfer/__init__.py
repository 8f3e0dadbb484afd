"""Exporting a project as a training set, and importing one."""
