"""Solvers that certify the optimum. `strategy` chooses among them."""
