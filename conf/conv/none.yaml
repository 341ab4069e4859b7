filters: []
sizes: []
pool: []
