"""Times featcore beside SPAMS and scikit-learn, and checks each one's answer. See docs/performance.md."""
