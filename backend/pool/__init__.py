"""The worker pool: RQ carries jobs and results; presence, routing, deadlines and failover are ours."""
