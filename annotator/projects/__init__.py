"""Projects, their users and patients, and their splits."""
