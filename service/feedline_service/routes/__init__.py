"""The endpoints: a router for each job."""
