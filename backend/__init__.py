"""samdino: a SAM 2 and Grounding DINO backend for Label Studio."""
