"""A break and a drift incident from start to finish, on generated data and through the real engine."""
