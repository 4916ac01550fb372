"""Tests of the model and of the search. None of them changes a result."""
