"""What every layer shares. Import from its modules: the package itself loads nothing."""
