"""Users' own samplers, observables, action terms and networks, behind the built-in protocols."""
