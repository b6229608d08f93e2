"""The stages of each job."""
