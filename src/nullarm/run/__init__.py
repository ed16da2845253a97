"""Running the plan: the scheduler, the local backend and the worker."""
