"""Real runs, disturbed on purpose. Each drill prints what it saw, and fails if a promise was broken."""
