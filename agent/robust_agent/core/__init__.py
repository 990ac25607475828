"""What every layer shares: errors, time, arrays, estimates and their intervals."""
