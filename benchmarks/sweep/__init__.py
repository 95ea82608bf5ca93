"""Compare every public function and method with its peers, over dtypes, weights and containers."""
