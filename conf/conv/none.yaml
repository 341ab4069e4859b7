# No convolutions.
filters: []
sizes: []
pool: []
