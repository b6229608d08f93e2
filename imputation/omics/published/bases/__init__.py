"""The built-in bases. Each module has the functions of an ``extension.BaseMethod``."""
