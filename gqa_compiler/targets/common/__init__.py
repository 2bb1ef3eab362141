"""What every target implements, and what their exports share."""
