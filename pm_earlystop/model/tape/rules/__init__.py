"""How each kind of operation carries Jacobian blocks from its inputs to its outputs."""
