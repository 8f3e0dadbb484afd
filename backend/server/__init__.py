"""The front: Label Studio's protocol over HTTP, forwarded to the pool. It never loads torch."""
