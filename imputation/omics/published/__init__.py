"""The published methods: a base alone, or the ensemble on it. Start reading at ``impute``."""
