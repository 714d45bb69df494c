"""What a fitted model implies."""
