"""Files of metrics, found by their `METRICS`. None imports torch: the gate reads them."""
