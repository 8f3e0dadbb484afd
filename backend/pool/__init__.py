"""The worker pool: RQ carries the jobs; presence, routing, replies, deadlines and failover are ours."""
