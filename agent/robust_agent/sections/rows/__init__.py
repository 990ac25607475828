"""The stored rows that someone asks to see."""
