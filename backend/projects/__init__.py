"""Work on whole projects: connecting, bulk pre-annotation, scoring and diagnosis."""
