"""The request and the reply of each kind of job, and planning them. This is all that a front and a worker share."""
