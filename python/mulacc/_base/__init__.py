"""What every family needs and that touches no array: types, arguments and signatures."""
