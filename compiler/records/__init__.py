"""The records of tuning: what they are filed under, their database, and applying them."""
