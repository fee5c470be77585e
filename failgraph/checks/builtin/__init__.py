"""The checks that every run gets. `registered_checks` finds each class here that has an id."""
