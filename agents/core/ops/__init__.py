"""The arithmetic that learners share, as pure functions and small classes."""
