"""A file for each attack, found by its `ATTACKS`. None imports torch: --help reads them."""
