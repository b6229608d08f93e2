"""Prefect tasks, batches and schedules."""
