"""Label Studio's words: label configs, contexts, results, media and its API."""
